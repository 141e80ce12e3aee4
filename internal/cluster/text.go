package cluster

import (
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"
)

// isText reports whether s can go into a log line, a header and a metric label as it is.
func isText(s string, maxLength int) bool {
	return s != "" && len(s) <= maxLength && utf8.ValidString(s) && !strings.ContainsFunc(s, func(r rune) bool { return !unicode.IsPrint(r) })
}

// printable makes a short line of a message that may quote another node.
func printable(s string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return utf8.RuneError
	}, fmt.Sprintf("%.500s", s))
}
