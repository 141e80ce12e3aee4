package statusview

import (
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// Redraw replaces what a terminal shows with the text. Anything else gets the text
// after what it has.
func Redraw(out *os.File, text string) error {
	if size, err := unix.IoctlGetWinsize(int(out.Fd()), unix.TIOCGWINSZ); err == nil && size.Row > 2 {
		text = frame(text, int(size.Row))
	} else {
		text += "\n"
	}
	_, err := out.WriteString(text)
	return err
}

// frame draws over the last one, which flickers less than clearing it. Lines are
// cut and not wrapped, so that the top never scrolls away.
func frame(text string, rows int) string {
	const (
		home, clearLine, clearBelow = "\x1b[H", "\x1b[2K", "\x1b[J"
		wrapOff, wrapOn             = "\x1b[?7l", "\x1b[?7h"
	)
	lines := strings.Split(strings.TrimSuffix(text, "\n"), "\n")
	if len(lines) >= rows { // the cursor takes the last row
		lines = append(lines[:rows-2], fmt.Sprintf("... and %d more lines", len(lines)-rows+2))
	}
	return home + wrapOff + clearLine + strings.Join(lines, "\n"+clearLine) + "\n" + wrapOn + clearBelow
}
