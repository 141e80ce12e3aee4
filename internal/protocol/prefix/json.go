package prefix

import (
	"math/bits"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/cespare/xxhash/v2"

	"flotilla/internal/protocol/jsonedit"
)

// writeString writes a JSON string's content. Escapes are resolved, because a
// client need not send an answer back in the spelling that it came in.
func (c *Chain) writeString(value jsonedit.Value) {
	if !value.IsString() {
		return
	}
	// Each write has a fixed cost, so what lies between escapes is gathered first.
	var space [largestBlock]byte
	gathered := space[:0]
	for text := string(value[1 : len(value)-1]); text != ""; {
		plain := 0
		if text[0] != '\\' {
			plain = strings.IndexByte(text, '\\')
		}
		if plain < 0 || plain == len(text)-1 {
			plain = len(text)
		}
		if len(gathered)+plain+utf8.UTFMax > len(space) {
			c.writeBytes(gathered)
			c.write(text[:plain])
			gathered = space[:0]
		} else {
			gathered = append(gathered, text[:plain]...)
		}
		if text = text[plain:]; text != "" {
			char, width := unescape(text)
			gathered, text = utf8.AppendRune(gathered, char), text[width:]
		}
	}
	c.writeBytes(gathered)
}

// unescape reads the escape that text starts with, which has at least two bytes.
func unescape(text string) (char rune, width int) {
	if char, ok := codeUnit(text); ok {
		if !utf16.IsSurrogate(char) {
			return char, 6
		}
		if low, ok := codeUnit(text[6:]); ok {
			return utf16.DecodeRune(char, low), 12
		}
		return utf8.RuneError, 6
	}
	switch text[1] {
	case 'n':
		return '\n', 2
	case 'r':
		return '\r', 2
	case 't':
		return '\t', 2
	case 'b':
		return '\b', 2
	case 'f':
		return '\f', 2
	}
	return rune(text[1]), 2
}

func codeUnit(text string) (rune, bool) {
	if len(text) < 6 || text[:2] != `\u` {
		return 0, false
	}
	unit, err := strconv.ParseUint(text[2:6], 16, 16)
	return rune(unit), err == nil
}

// digest hashes a value in one pass, whatever its white space and the order of
// its keys. size is its length without the white space.
func digest(value jsonedit.Value) (hash uint64, size int) {
	type level struct {
		sum, item uint64
		ordered   bool
	}
	var open level
	outer := make([]level, 0, 16)
	for text := string(value); text != ""; {
		width := 1
		switch text[0] {
		case ' ', '\n', '\t', '\r':
			size--
		case ':':
		case '{', '[':
			outer, open = append(outer, open), level{ordered: text[0] == '['}
		case ',', '}', ']':
			if open.ordered {
				open.sum = mix(open.sum, 0)
			}
			if open.sum, open.item = open.sum+open.item, 0; text[0] != ',' && len(outer) > 0 {
				sum := open.sum
				open, outer = outer[len(outer)-1], outer[:len(outer)-1]
				open.item = mix(open.item, sum)
			}
		default:
			width = scalarWidth(text)
			open.item = mix(open.item, xxhash.Sum64String(text[:width]))
		}
		text, size = text[width:], size+width
	}
	return open.item, size
}

func scalarWidth(text string) int {
	if text[0] != '"' {
		if end := strings.IndexAny(text, ",]} \n\t\r"); end > 0 {
			return end
		}
		return len(text)
	}
	for end := 1; ; end++ {
		quote := strings.IndexByte(text[end:], '"')
		if quote < 0 {
			return len(text)
		}
		end += quote
		if backslashes := end - len(strings.TrimRight(text[:end], `\`)); backslashes%2 == 0 {
			return end + 1
		}
	}
}

// mix combines two hashes in order.
func mix(a, b uint64) uint64 {
	high, low := bits.Mul64(a^0x9e3779b97f4a7c15, b^0xc2b2ae3d27d4eb4f)
	return high ^ low
}
