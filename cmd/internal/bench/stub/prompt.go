package stub

import (
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"

	"flotilla/cmd/internal/bench/workload"
)

const (
	// MaxPrompt is the size of the longest prompt, in bytes of JSON.
	MaxPrompt = 256 << 10
	// bytesPerToken is about what English text has.
	bytesPerToken = 4
	tagSize       = 16
	headSize      = tagSize + 1
)

// Prompt is a text that shares no prefix with any other.
type Prompt struct {
	// Head and then Rest are the content of its JSON string.
	Head string
	Rest []byte
}

// prose has lines of words, escaped for JSON.
var prose = sync.OnceValue(func() (text []byte) {
	for line := uint64(0); len(text) < 2*MaxPrompt; line++ {
		text = append(append(text, workload.Text{{ID: line, Tokens: 24}}.Spell(0)...), `.\n`...)
	}
	return text
})

// NewPrompt returns a prompt of size bytes, or one fewer.
func NewPrompt(size int, pace Pace) Prompt {
	rest := prose()[rand.IntN(MaxPrompt):][:size-headSize]
	if rest[len(rest)-1] == '\\' {
		rest = rest[:len(rest)-1]
	}
	return Prompt{Head: fmt.Sprintf("%0*x%c", tagSize, rand.Uint64(), pace), Rest: rest}
}

// AppendToken appends the text of a token of the prompt's answer.
func (p Prompt) AppendToken(dst []byte, position int) []byte {
	return summary{head: p.Head, size: len(p.Head) + len(p.Rest)}.appendToken(dst, position)
}

// summary is all that an engine reads of a prompt.
type summary struct {
	head string
	size int
}

func summarise(content string) (s summary, ok bool) {
	if len(content) < headSize || len(content) > MaxPrompt {
		return s, false
	}
	// A worker whose probe of the weights is answered with nonsense would try again and again.
	_, err := strconv.ParseUint(content[:tagSize], 16, 64)
	return summary{head: strings.Clone(content[:headSize]), size: len(content)}, err == nil
}

func (s summary) pace() Pace  { return Pace(s.head[tagSize]) }
func (s summary) tokens() int { return s.size / bytesPerToken }

// appendToken makes the first token name the prompt and its size, and each other
// its position. So an answer shows a prompt or a token that was lost, cut or swapped.
func (s summary) appendToken(dst []byte, position int) []byte {
	if position == 0 {
		return strconv.AppendInt(append(dst, s.head...), int64(s.size), 10)
	}
	return strconv.AppendInt(append(dst, " w"...), int64(position), 10)
}

// vocabulary is a run of five-digit ids, each with its comma.
var vocabulary = sync.OnceValue(func() (ids []byte) {
	for range 2 * MaxPrompt / bytesPerToken {
		ids = append(strconv.AppendInt(ids, 10_000+rand.Int64N(90_000), 10), ',')
	}
	return ids
})

// appendIDs appends the JSON array of the prompt's token ids, whose start follows from its tag.
func (s summary) appendIDs(dst []byte) []byte {
	const width = len("12345,")
	tag, _ := strconv.ParseUint(s.head[:tagSize], 16, 64)
	first := int(tag % (MaxPrompt / bytesPerToken))
	dst = append(append(dst, '['), vocabulary()[first*width:][:(s.tokens()-1)*width]...)
	return append(strconv.AppendUint(dst, tag>>48, 10), ']')
}
