package report

import (
	"path/filepath"
	"testing"

	"flotilla/cmd/internal/bench/arena"
)

func TestRolesAreComparedWithTheBestRivalOfEachKind(t *testing.T) {
	run := func(router arena.Router, seed uint64, endToEnd, firstToken, gap float64) arena.Record {
		r := record(router, seed, endToEnd, firstToken)
		r.Trial.Fleet.Link.Gigabits, r.Result.Gap.P99, r.Result.Split = 400, gap, new(0.25)
		return r
	}
	dir := t.TempDir()
	if err := (Comparison{Usual: usual, Runs: []arena.Record{
		run("flotilla-any", 1, 1, 2, 1), run("flotilla-any", 2, 3, 2, 1),
		run("smg", 1, 4, 1, 8), run("smg", 2, 4, 1, 8),
		run("vllm-router", 1, 5, 1, 4), run("vllm-router", 2, 5, 1, 4),
		run("vllm-router-5p3d", 1, 2, 4, 1), run("vllm-router-5p3d", 2, 2, 4, 1),
		run("vllm-router-6p2d", 1, 8, 1, 1), run("vllm-router-6p2d", 2, 8, 1, 1),
	}}).Save(dir); err != nil {
		t.Fatal(err)
	}
	expectIn(t, filepath.Join(dir, "roles.md"), "simulated", "400 Gb/s", "| 10.0000 | 25.0% |",
		"without a split | Mean end-to-end time | 0.50 (0.25 to 0.75) to smg |",
		"without a split | p99 gap between two tokens | 0.25 to vllm-router |",
		"fixed split | Mean end-to-end time | 1.00 (0.50 to 1.50) to vllm-router-5p3d |",
		"fixed split | p99 first-token time | 0.50 to vllm-router-5p3d |",
		"Flotilla without roles | Mean end-to-end time | - |")
}
