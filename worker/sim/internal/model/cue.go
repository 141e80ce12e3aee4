package model

import "unicode/utf8"

// A cue is a word that sets the length of the prose answers after it: " zq" and four
// letters, which are a number in base 26. The length includes the EOS.
var firstCue, lastCue = Encode(" zqaaaa")[0], Encode(" zqzzzz")[0]

// cue follows the last cue of a context.
type cue struct {
	length  int // 0 if there has been none
	written int // tokens since the cue, or since the start of a later turn's text
}

func (c *cue) remember(t Token) {
	switch {
	case t >= firstCue && t <= lastCue && (t-firstCue)%(1<<styleBits) == 0:
		c.length, c.written = int(t-firstCue)>>styleBits, 0
	case t == turnStart:
		c.written = 1 - len(answerStart)
	default:
		c.written++
	}
}

// allows reports whether this many more tokens fit before the EOS.
func (c *cue) allows(tokens int) bool { return c.length == 0 || c.written+tokens < c.length }

// allowsGlyph keeps an answer from ending inside a character, which a space precedes.
func (c *cue) allowsGlyph() bool { return c.allows(1 + utf8.UTFMax) }
