package model

import (
	"strings"
	"unicode/utf8"
)

const (
	minSentence = 5
	maxSentence = 16
	// minAnswer is how many tokens the model writes before it may end.
	minAnswer = 24
	// acceptedPercent is the chance that one draft token is right.
	acceptedPercent = 65
)

var (
	words = Encode(" the our each every some many small swift calm bright quiet open steady" +
		" fleet boat ship sail crew harbor wave wind tide star chart river island anchor signal cargo coast deck" +
		" finds keeps meets leads holds turns passes greets joins leaves and with near under toward beyond after")
	// glyphs take two to four tokens each.
	glyphs = strings.Split("世界你好海船风星é→🚀🌊", "")
)

// Sampling is how words are chosen.
type Sampling struct {
	Seed uint64 // 0 is greedy decoding
	// Penalty avoids the words of the output so far, but not those of the prompt.
	Penalty bool
}

// Context is all that the model remembers of the tokens so far. Without a penalty it
// depends only on them and the seed, never on where the prompt ended, which is why an
// answer can be continued elsewhere from any cut.
type Context struct {
	Sampling
	used           uint64 // has the wordBit of each word of the output, under a penalty
	hash, previous uint64 // of all tokens, and of all but the last
	last           Token
	sentence       int // tokens since the last full stop
	// own counts the trailing tokens that the model would itself have chosen,
	// up to minAnswer. It stands in for the length of the answer.
	own      int
	partial  [utf8.UTFMax]byte // the start of an unfinished character
	nPartial int
	cue      cue
}

// NewContext reads a prompt.
func NewContext(prompt []Token, sampling Sampling) Context {
	c := Context{Sampling: sampling}
	// Since own is capped, earlier tokens need no prediction.
	skip := max(len(prompt)-minAnswer, 0)
	for _, t := range prompt[:skip] {
		c.remember(t)
	}
	for _, t := range prompt[skip:] {
		if c.predict() == t {
			c.own = min(c.own+1, minAnswer)
		} else {
			c.own = 0
		}
		c.remember(t)
	}
	return c
}

// Next generates a token. It is EOS only if mayEnd.
func (c *Context) Next(mayEnd bool) Token {
	if mayEnd && c.isComplete() {
		return EOS
	}
	t := c.predict()
	c.Take(t)
	return t
}

func (c *Context) isComplete() bool {
	if c.cue.length > 0 {
		return !c.cue.allows(1)
	}
	return c.own == minAnswer && c.last == '.'
}

// Take goes on as if Next had generated t.
func (c *Context) Take(t Token) {
	if c.own = min(c.own+1, minAnswer); c.Penalty && t >= firstWord {
		c.used |= wordBit(t)
	}
	c.remember(t)
}

func wordBit(word Token) uint64 { return 1 << (uint64(word-firstWord) >> styleBits % 61) }

// Candidate is a token that may come next.
type Candidate struct {
	Token   Token
	LogProb float64
}

// Rank makes up the likeliest next tokens, of which chosen is the first. Each is at most half as likely as the one before.
func (c *Context) Rank(chosen Token, count int) []Candidate {
	roll, logProb := c.roll(c.hash), 0.0
	ranked, next := make([]Candidate, 0, count), int(roll%uint64(len(words)))
	for token := chosen; len(ranked) < count; token, next = words[next%len(words)], next+1 {
		if token != chosen || len(ranked) == 0 {
			roll = mix(roll)
			logProb -= 0.7 + float64(roll%1000)/1000
			ranked = append(ranked, Candidate{token, logProb})
		}
	}
	return ranked
}

// Guessable reports whether a draft model would get the next token right.
func (c *Context) Guessable() bool { return c.roll(c.hash)>>40%100 < acceptedPercent }

// predict chooses only tokens that Encode would give for the resulting text,
// so an answer continues the same from its text as from its ids.
func (c *Context) predict() Token {
	roll := c.roll(c.hash)
	pick := int(roll >> 8 & 0xffffff)
	word := words[pick%len(words)]
	if c.used&wordBit(word) != 0 {
		word = words[(pick+1)%len(words)]
	}
	switch {
	case c.nPartial > 0:
		return c.continueGlyph(pick)
	case c.last == ' ' && c.wantsGlyph(c.previous):
		return Token(glyphs[pick%len(glyphs)][0])
	case c.last == '\n':
		return word - spaced + capital
	case c.last == '.':
		return word + capital
	case c.last == ' ' || c.last == ',':
		return word
	case c.sentence >= maxSentence, c.sentence >= minSentence && roll%16 < 2:
		return '.'
	case c.sentence >= minSentence && roll%16 == 2:
		return ','
	case c.sentence >= minSentence && c.wantsGlyph(c.hash) && c.cue.allowsGlyph():
		return ' '
	}
	return word
}

func (c *Context) wantsGlyph(hash uint64) bool { return c.roll(hash)%16 == 3 }

func (c *Context) continueGlyph(pick int) Token {
	for i := range glyphs {
		glyph := glyphs[(pick+i)%len(glyphs)]
		if strings.HasPrefix(glyph, string(c.partial[:c.nPartial])) {
			return Token(glyph[c.nPartial])
		}
	}
	return 0x90 // a prompt began some other character
}

func (c *Context) remember(t Token) {
	c.previous, c.hash, c.last = c.hash, Chain(c.hash, t), t
	c.cue.remember(t)
	if c.sentence++; t == '.' || t == '\n' {
		c.sentence = 0
	}
	if t < utf8.RuneSelf || t > 0xff {
		c.nPartial = 0
		return
	}
	c.partial[c.nPartial] = byte(t)
	if c.nPartial++; utf8.FullRune(c.partial[:c.nPartial]) {
		c.nPartial = 0
	}
}

// Unfinished returns the bytes of a character that the context ends inside.
func (c *Context) Unfinished() []byte { return append([]byte(nil), c.partial[:c.nPartial]...) }

func (c *Context) roll(hash uint64) uint64 { return mix(hash ^ c.Seed) }

// Seed turns a request's seed into one for Sampling.
func Seed(seed int64) uint64 { return mix(uint64(seed)) | 1 }

// Chain extends the hash of a token sequence by one token.
func Chain(hash uint64, t Token) uint64 { return mix(hash + uint64(t)) }

// mix is the SplitMix64 generator's step.
func mix(x uint64) uint64 {
	x += 0x9e3779b97f4a7c15
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}
