package cluster

import (
	"strings"
	"unicode"
	"unicode/utf8"
)

// maxQuoted is how many characters are logged of a message that may quote another node.
const maxQuoted = 500

// isText reports whether s can go into a log line, a header and a metric label as it is.
func isText(s string, maxLength int) bool {
	return s != "" && len(s) <= maxLength && utf8.ValidString(s) && !strings.ContainsFunc(s, func(r rune) bool { return !unicode.IsPrint(r) })
}
