package demo

import (
	"fmt"
	"io"
	"strings"
	"unicode"
)

const (
	storyIndent = "             "
	storyWidth  = 85
)

// story writes an answer as it streams, in lines that fit a terminal.
type story struct {
	out    io.Writer
	label  string // of the part that is being written
	column int
	spaced bool // a space is due before the next letter
}

func (s *story) add(label, text string) {
	var shown strings.Builder
	if label != s.label {
		fmt.Fprintf(&shown, "\n  %-11s", label+":")
		s.label, s.column, s.spaced = label, 0, false
	}
	for _, c := range text {
		if unicode.IsSpace(c) || !unicode.IsGraphic(c) {
			s.spaced = s.column > 0
			continue
		}
		if s.spaced && s.column > storyWidth {
			shown.WriteString("\n" + storyIndent)
			s.column = 0
		} else if s.spaced {
			shown.WriteByte(' ')
			s.column++
		}
		shown.WriteRune(c)
		s.column, s.spaced = s.column+1, false
	}
	fmt.Fprint(s.out, shown.String())
}

// interrupt puts a remark on a line of its own.
func (s *story) interrupt(remark string) {
	fmt.Fprintf(s.out, "\n  >>> %s\n%s", remark, storyIndent)
	s.column, s.spaced = 0, false
}

func (s *story) end() { fmt.Fprintln(s.out) }
