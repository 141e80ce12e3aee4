package engine

import (
	"bytes"
	"strings"
	"unicode/utf8"

	"flotilla/worker/sim/internal/model"
)

// detokenizer turns tokens into the text that may be sent. Like vLLM it holds
// back an unfinished character, and as many characters as the longest stop
// string less one, whether or not they could begin a match.
type detokenizer struct {
	stops    []string
	keepStop bool
	window   int // characters that a match can reach back

	text    []byte // the end of the text so far
	sent    int    // bytes of text already taken
	checked int    // bytes of text already searched for stops
}

func newDetokenizer(stops []string, keepStop bool, unfinished []byte) detokenizer {
	d := detokenizer{stops: stops, keepStop: keepStop, text: unfinished}
	for _, stop := range stops {
		d.window = max(d.window, utf8.RuneCountInString(stop)-1)
	}
	return d
}

// add appends a token. If mayStop and the token completes a stop string, the
// text is cut there and the string is returned.
func (d *detokenizer) add(t model.Token, mayStop bool) (matched string) {
	d.text = t.AppendTo(d.text)
	checked := d.checked
	d.checked = len(d.text)
	if !mayStop {
		return ""
	}
	for _, stop := range d.stops {
		from := max(checked-len(stop)+1, 0)
		if i := bytes.Index(d.text[from:], []byte(stop)); i >= 0 {
			end := from + i
			if d.keepStop {
				end += len(stop)
			}
			d.text = d.text[:end]
			return stop
		}
	}
	return ""
}

// take returns the text that has become final. The last call gets all that
// was held back, except an unfinished character.
func (d *detokenizer) take(last bool) string {
	end := wholeCharacters(d.text)
	keepFrom := end
	for range d.window {
		if keepFrom == 0 {
			break
		}
		_, size := utf8.DecodeLastRune(d.text[:keepFrom])
		keepFrom -= size
	}
	if !last && !d.keepStop {
		end = keepFrom
	}
	text := strings.ToValidUTF8(string(d.text[d.sent:end]), "\uFFFD")
	d.text = d.text[:copy(d.text, d.text[keepFrom:])]
	d.sent, d.checked = end-keepFrom, len(d.text)
	return text
}

// wholeCharacters returns the length of text without an unfinished last character.
func wholeCharacters(text []byte) int {
	for i := len(text) - 1; i >= max(len(text)-utf8.UTFMax, 0); i-- {
		if utf8.RuneStart(text[i]) {
			if !utf8.FullRune(text[i:]) {
				return i
			}
			break
		}
	}
	return len(text)
}
