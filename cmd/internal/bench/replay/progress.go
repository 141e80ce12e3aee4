package replay

import (
	"fmt"
	"io"
	"strings"
	"sync/atomic"
	"time"
)

const (
	redrawInterval = 250 * time.Millisecond
	barWidth       = 24
	clearLine      = "\r\x1b[K"
)

type progress struct{ sent, ended, failed atomic.Int64 }

// show redraws a line on the terminal until stop, which erases it.
func (p *progress) show(terminal io.Writer, total int) (stop func()) {
	done := make(chan struct{})
	go func() {
		start, redraw := time.Now(), time.NewTicker(redrawInterval)
		defer redraw.Stop()
		for {
			select {
			case <-redraw.C:
				ended := int(p.ended.Load())
				fmt.Fprintf(terminal, "%s[%-*s] %d/%d, %d in flight, %d failed, %.0fs", clearLine, barWidth,
					strings.Repeat("=", barWidth*ended/max(total, 1)), ended, total, int(p.sent.Load())-ended, p.failed.Load(), time.Since(start).Seconds())
			case <-done:
				return
			}
		}
	}()
	return func() {
		done <- struct{}{}
		fmt.Fprint(terminal, clearLine)
	}
}
