package shell

import (
	"errors"
	"log/slog"
	"strings"
	"testing"
)

func TestTextFromOutsideCannotSteerTheTerminalOrForgeALine(t *testing.T) {
	for _, text := range []string{"\x1b[2Jgone", ` \x1b[2Jgone`, "a\nINF forged", "\u009b2J"} {
		var out strings.Builder
		newTextLogger(&out, slog.LevelInfo, true).Info(text, "reason", text, "error", errors.New(text))
		if line := out.String(); strings.Contains(line, "\x1b[2J") || strings.Contains(line, "\u009b") || strings.Count(line, "\n") != 1 {
			t.Errorf("%q was logged as %q", text, line)
		}
	}
}
