// Package printable makes text from an engine, a client or another process fit for
// a terminal, a log line and a metric label.
package printable

import (
	"fmt"
	"strconv"
	"strings"
	"unicode"
)

// Line returns the text as one line of UTF-8. A character that could steer a terminal
// or hide other text is spelled out as in Go, and an invalid byte becomes U+FFFD.
// What it returns, it leaves unchanged.
func Line(text string) string {
	var line strings.Builder
	line.Grow(len(text))
	for _, c := range text {
		// Several scripts need the joiners to spell ordinary words.
		if unicode.IsGraphic(c) || unicode.Is(unicode.Join_Control, c) {
			line.WriteRune(c)
		} else {
			line.WriteString(strings.Trim(strconv.QuoteRune(c), "'"))
		}
	}
	return line.String()
}

// Start returns the Line of the text's first characters.
func Start(text string, characters int) string {
	return Line(fmt.Sprintf("%.*s", characters, text))
}
