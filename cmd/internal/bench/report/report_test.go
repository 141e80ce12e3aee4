package report

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"flotilla/cmd/internal/bench/arena"
	"flotilla/cmd/internal/bench/replay"
	"flotilla/cmd/internal/bench/workload"
)

func record(router arena.Router, seed uint64, endToEnd, firstToken float64) arena.Record {
	return arena.Record{
		Trial:  arena.Trial{Scenario: arena.Scenario{Name: "chat", Scale: workload.Scale{Shrink: 16, Speedup: 10}}, Router: router, Seed: seed},
		Result: replay.Result{Measured: 1, EndToEnd: replay.Latency{Mean: endToEnd}, FirstToken: replay.Latency{P99: firstToken}},
	}
}

func expectIn(t *testing.T, path string, wanted ...string) {
	t.Helper()
	content, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	for _, want := range wanted {
		if !strings.Contains(strings.Join(strings.Fields(string(content)), " "), want) {
			t.Errorf("%s lacks %q:\n%.2000s", filepath.Base(path), want, content)
		}
	}
}

func TestRatiosAreToTheBestPeerAtEachFigureOnTheSameSeeds(t *testing.T) {
	busy, slow := record("flotilla-random", 2, 6, 2), record("flotilla-auto", 2, 2, 6)
	slow.Trial.Scenario.Scale.Speedup /= 2
	busy.Result.HostCPU = new(0.95)
	dir := t.TempDir()
	if err := (Comparison{
		record("smg", 1, 1, 4), record("smg", 2, 3, 4),
		record("vllm-router", 1, 5, 2), record("vllm-router", 2, 5, 2),
		record("flotilla-auto", 1, 1, 3), slow,
		busy,
	}).Save(dir); err != nil {
		t.Fatal(err)
	}
	expectIn(t, filepath.Join(dir, "routing.md"), "chat (simulated)",
		"| smg | 1.00 | 2.00 | 0.000 | 0.000 | 40.000 | 20.000 |", "| flotilla-auto | 0.50 | 1.50 |", "| flotilla-random | 2.00 | 1.00 |",
		"| 2 | 5x |", "chat.flotilla-random.2: host CPU 95%")
	expectIn(t, filepath.Join(dir, "routing.svg"), "simulated", "flotilla-auto")
}

func TestASweepShowsWhatWasNotMeasuredAsUnknown(t *testing.T) {
	dir := t.TempDir()
	sweep := Sweep{Workload: "chat", Runs: []Run{{Rate: 9, Result: replay.Result{Sent: 3, Errors: 3, FirstError: "refused"}}}}
	if err := sweep.Save(dir); err != nil {
		t.Fatal(err)
	}
	expectIn(t, filepath.Join(dir, "results.md"), "| 9.00 | 0 | - | - | - | - | - | - | - | 3 |", "3 failed (refused)")
	expectIn(t, filepath.Join(dir, "results.json"), `"cache_hits": null`)
	expectIn(t, filepath.Join(dir, "results.svg"), "End to end: chat")
}
