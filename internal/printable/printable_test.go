package printable

import (
	"strings"
	"testing"
)

func TestWhatCouldSteerATerminalIsSpelledOut(t *testing.T) {
	for text, want := range map[string]string{
		"a\nforged\tcolumn":      `a\nforged\tcolumn`,
		"\x1b]0;title\a\u009b2J": `\x1b]0;title\a\u009b2J`,
		"\u202eevil\u2028":       `\u202eevil\u2028`,
		"cut \xe4\xb8":           "cut \ufffd\ufffd",
	} {
		if got := Line(text); got != want || Line(got) != got {
			t.Errorf("%q is shown as %q, want %q", text, got, want)
		}
	}
}

func TestOrdinaryTextIsUnchanged(t *testing.T) {
	for _, text := range []string{"", `it's "C:\models\é"`, "通义\u3000千问", "می\u200cخواهم", "👩\u200d💻"} {
		if got := Line(text); got != text {
			t.Errorf("%q is shown as %q", text, got)
		}
	}
}

func TestStartCutsBetweenCharacters(t *testing.T) {
	if got := Start("é\n"+strings.Repeat("界", 10_000), 4); got != `é\n界界` {
		t.Errorf("got %q", got)
	}
}
