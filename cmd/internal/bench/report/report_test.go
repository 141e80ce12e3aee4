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

var usual = arena.Load{Steady: 0.85}

func record(router arena.Router, seed uint64, endToEnd, firstToken float64) arena.Record {
	return arena.Record{
		Trial:  arena.Trial{Scenario: arena.Scenario{Name: "chat", Scale: workload.Scale{Shrink: 16, Speedup: 10}}, Router: router, Seed: seed, Load: usual},
		Result: replay.Result{Measured: 1, EndToEnd: replay.Latency{Mean: endToEnd, P99: 9 - endToEnd}, FirstToken: replay.Latency{P99: firstToken}},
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
	burst := record("smg", 1, 8, 8)
	burst.Trial.Load = arena.Load{Steady: 0.5, Burst: 2}
	dir := t.TempDir()
	if err := (Comparison{Usual: usual, Runs: []arena.Record{
		record("smg", 1, 1, 4), record("smg", 2, 3, 4),
		record("vllm-router", 1, 5, 2), record("vllm-router", 2, 5, 2),
		record("flotilla-auto", 1, 1, 3), slow,
		busy, burst,
	}}).Save(dir); err != nil {
		t.Fatal(err)
	}
	expectIn(t, filepath.Join(dir, "routing.md"), "chat at 85% load (simulated)", "chat at 50% load with a burst of 200% (simulated)",
		"| smg | 1.00 | 2.00 | 1.75 (1.50 to 2.00) | 0.000 | 0.000 | 40.000 | 20.000 |",
		"| flotilla-auto | 0.50 (0.33 to 1.00) | 1.50 | 1.44 (0.88 to 2.00) |", "| flotilla-random | 2.00 | 1.00 | 0.75 |",
		"| 2 | 5x |", "chat.flotilla-random.seed2.load85: host CPU 95%")
	expectIn(t, filepath.Join(dir, "routing.svg"), "simulated", "flotilla-auto")
}

func TestCapacityIsComparedWithTheHighestPeers(t *testing.T) {
	capacity := func(router arena.Router, seed uint64, rate float64) arena.Capacity {
		return arena.Capacity{Rate: rate, Kept: record(router, seed, 1, 1), Missed: record(router, seed, 1, 1)}
	}
	disturbed := capacity("flotilla-auto", 2, 12)
	disturbed.Missed.Trial.Load.Steady, disturbed.Missed.Result.HostCPU = 1.3, new(0.7)
	dir := t.TempDir()
	if err := (Comparison{Capacities: []arena.Capacity{
		capacity("smg", 1, 11), capacity("smg", 2, 5),
		capacity("vllm-router", 1, 10), capacity("vllm-router", 2, 8),
		capacity("flotilla-auto", 1, 15), disturbed,
	}}).Save(dir); err != nil {
		t.Fatal(err)
	}
	expectIn(t, filepath.Join(dir, "routing.md"), "| smg | 0.89 (0.62 to 1.10) |",
		"| flotilla-auto | 1.50 | 13.50 (12.00 to 15.00) | 1: 15.00, 2: 12.00 |", "seed2.load130: host CPU 70%")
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
