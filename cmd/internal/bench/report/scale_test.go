package report

import (
	"strings"
	"testing"
	"time"

	"flotilla/cmd/internal/bench/overhead"
)

func TestRoutersOnPaperAreBoundByPicksOrByCores(t *testing.T) {
	const µs = time.Microsecond
	for _, c := range []struct {
		pick, hear time.Duration
		want       string
	}{
		{887 * µs, 559 * µs, "89"}, // a pick among 2,500 takes 4.4 ms
		{91 * µs, 559 * µs, "59"},  // (200 + 27.5 + 1.8) / (16 - 11.2 - 0.9)
		{91 * µs, 50 * µs, "17"},
		{91 * µs, 800 * µs, "+Inf"},
	} {
		results := overhead.ScaleResults{
			Joins:   []overhead.Scale{{Workers: 50, Pick: 91 * µs}, {Workers: 500, Pick: c.pick, RequestCPU: 1375*µs + c.pick, IdleCPU: 0.18}},
			Hearing: []overhead.Hearing{{Routers: 2, ServeCPU: time.Millisecond, HearCPU: c.hear}, {Routers: 5, ServeCPU: time.Millisecond, HearCPU: 40 * µs}},
		}
		text := strings.Join(strings.Fields(Scale(results, 20*µs)), " ")
		if want := "| Routers of 16 cores | " + c.want + " |"; !strings.Contains(text, want) || !strings.Contains(text, "| 0.04 |") {
			t.Errorf("no %q, or no ratio, in %s", want, text)
		}
	}
}
