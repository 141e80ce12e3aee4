package prefix

import (
	"math/bits"
	"slices"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/cespare/xxhash/v2"

	"flotilla/internal/protocol/jsonedit"
)

// writeEscaped writes a JSON string's content. Escapes are resolved, because a
// client need not send an answer back in the spelling that it came in.
func (c *Chain) writeEscaped(text string) {
	var space [largestBlock]byte
	for decoded := ""; text != ""; {
		decoded, text = unescapeSome(space[:], text)
		c.write(decoded)
	}
}

// hashText returns the hash and the length of a text with its escapes resolved.
func hashText(text string) (hash uint64, size int) {
	if strings.IndexByte(text, '\\') < 0 {
		return xxhash.Sum64String(text), len(text)
	}
	var space [largestBlock]byte
	var sum xxhash.Digest
	sum.Reset()
	for decoded := ""; text != ""; size += len(decoded) {
		decoded, text = unescapeSome(space[:], text)
		_, _ = sum.WriteString(decoded) // a digest never fails
	}
	return sum.Sum64(), size
}

func appendUnescaped(dst []byte, text string) []byte {
	// Text only shrinks, so all of it fits.
	dst = slices.Grow(dst, len(text)+utf8.UTFMax)
	decoded, _ := unescapeSome(dst[len(dst):cap(dst)], text)
	return dst[:len(dst)+len(decoded)]
}

// unescapeSome decodes a start of text. Each write to a hash has a fixed cost, so what lies between
// escapes is gathered in space. Only a stretch that is too long for it is returned in place.
func unescapeSome(space []byte, text string) (decoded, rest string) {
	gathered := space[:0]
	for text != "" {
		plain := 0
		if text[0] != '\\' {
			plain = strings.IndexByte(text, '\\')
		}
		if plain < 0 || plain == len(text)-1 {
			plain = len(text)
		}
		if len(gathered)+plain+utf8.UTFMax > len(space) {
			if len(gathered) == 0 {
				return text[:plain], text[plain:]
			}
			break
		}
		if plain > 0 {
			gathered, text = append(gathered, text[:plain]...), text[plain:]
		}
		switch {
		case text == "":
		case shortEscapes[text[1]] != 0:
			gathered, text = append(gathered, shortEscapes[text[1]]), text[2:]
		default:
			char, width := unescape(text)
			gathered, text = utf8.AppendRune(gathered, char), text[width:]
		}
	}
	return asString(gathered), text
}

var shortEscapes = [256]byte{'"': '"', '\\': '\\', '/': '/', 'b': '\b', 'f': '\f', 'n': '\n', 'r': '\r', 't': '\t'}

// unescape reads any other escape that text starts with, which has at least two bytes.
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
	return rune(text[1]), 2
}

func codeUnit(text string) (rune, bool) {
	if len(text) < 6 || text[:2] != `\u` {
		return 0, false
	}
	unit, err := strconv.ParseUint(text[2:6], 16, 16)
	return rune(unit), err == nil
}

// digest hashes a value in one pass, whatever its white space, its escapes and the order of
// its keys. size is its length without the white space, and with the escapes resolved.
func digest(value jsonedit.Value) (hash uint64, size int) {
	type level struct {
		sum, item uint64
		ordered   bool
	}
	// A call's arguments are text to the request's parser, so that has not bounded their nesting.
	const deepest = 256
	var open level
	outer := make([]level, 0, 16)
	for text := string(value); text != ""; {
		width := 1
		switch text[0] {
		case ' ', '\n', '\t', '\r':
			size--
		case ':':
		case '{', '[':
			if len(outer) < deepest {
				outer, open = append(outer, open), level{ordered: text[0] == '['}
			}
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
			scalar, length := hashText(text[:width])
			open.item, size = mix(open.item, scalar), size+length-width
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
