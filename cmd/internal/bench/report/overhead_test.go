package report

import (
	"path/filepath"
	"strings"
	"testing"

	"flotilla/cmd/internal/bench/arena"
	"flotilla/cmd/internal/bench/overhead"
)

func TestCostsAreMediansAndRatiosToTheBestPeer(t *testing.T) {
	results := Overhead{"chunk": {
		arena.Nginx:    {{Router: 1}},
		"smg":          {{Router: 40}},
		"vllm-router":  {{Router: 20}},
		arena.Flotilla: {{Router: 30, Workers: new(1.0)}, {Router: 10, Workers: new(5.0)}, {Router: 8, Workers: new(6.0)}},
	}}
	text := strings.Join(strings.Fields(results.Markdown(overhead.Figures())), " ")
	if want := "| flotilla | 10.0 (8.0-30.0) | 0.50 | 5.0 (1.0-6.0) | 15.0 (14.0-31.0) | 0.75 | - | 3 |"; !strings.Contains(text, want) {
		t.Errorf("no %q in %s", want, text)
	}
	if err := results.SavePlot(filepath.Join(t.TempDir(), "plot.svg")); err != nil {
		t.Error(err)
	}
}
