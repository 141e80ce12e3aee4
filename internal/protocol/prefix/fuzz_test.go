package prefix

import (
	"bytes"
	"encoding/json"
	"regexp"
	"strings"
	"testing"
	"unicode/utf8"

	"flotilla/internal/protocol/jsonedit"
)

// Readers differ over what half of a surrogate pair stands for.
var surrogateEscape = regexp.MustCompile(`(?i)\\ud[89a-f]`)

// FuzzJSON requires that no text panics the readers, and that they agree with
// encoding/json on what is white space and on what a string says.
func FuzzJSON(f *testing.F) {
	for _, seed := range []string{
		`"a\n\u00e9\/\\"`, `"\ud83d\ude00\ud83d\u12"`, `"\`, `{"a": [1, "]\\", {"b\"": null}], "c":-1e3}`, `]},:`, ` [ [ ] , "" ] `,
		strings.Repeat(`\u20ac\b\f\r\t`, 400), strings.Repeat(strings.Repeat("x", largestBlock-5)+`\u20ac`, 3), `\n` + strings.Repeat("x", 2*largestBlock) + `\nx`,
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		hash, size := digest(jsonedit.Value(text))
		var compact bytes.Buffer
		if json.Compact(&compact, []byte(text)) == nil {
			want, wantSize := digest(jsonedit.Value(compact.String()))
			if hash != want || size != wantSize || size != compact.Len() && !strings.Contains(text, `\`) {
				t.Errorf("the digest is %x of %d bytes, and without white space %x of %d", hash, size, want, compact.Len())
			}
		}

		quoted := `"` + strings.Trim(text, `"`) + `"`
		got, want := &Chain{room: smallestBlock}, &Chain{room: smallestBlock}
		got.digest.Reset()
		want.digest.Reset()
		inner := quoted[1 : len(quoted)-1]
		got.writeEscaped(inner)
		appended := appendUnescaped(nil, inner)
		var decoded string
		if json.Unmarshal([]byte(quoted), &decoded) != nil || !utf8.ValidString(quoted) ||
			surrogateEscape.MatchString(quoted) && strings.ContainsRune(decoded, utf8.RuneError) {
			return
		}
		if want.write(decoded); got.Sum() != want.Sum() || got.Bytes != want.Bytes || string(appended) != decoded {
			t.Errorf("%s was not read as %q", quoted, decoded)
		}
		respelled, _ := json.Marshal(decoded) // a string always encodes
		hash, size = digest(jsonedit.Value(quoted))
		if other, otherSize := digest(jsonedit.Value(respelled)); hash != other || size != otherSize || size != len(decoded)+2 {
			t.Errorf("%s and %s have different digests", quoted, respelled)
		}
	})
}
