package report

import (
	"fmt"
	"maps"
	"slices"

	"flotilla/cmd/internal/bench/overhead"
)

// Scale returns a table with a column for each size of fleet: medians, with ranges in brackets.
func Scale(runs []overhead.Scale) string {
	bySize := map[int][]overhead.Scale{}
	for _, run := range runs {
		bySize[run.Workers] = append(bySize[run.Workers], run)
	}
	sizes := slices.Sorted(maps.Keys(bySize))
	rows := [][]string{{"Figure"}}
	for _, size := range sizes {
		rows[0] = append(rows[0], fmt.Sprint(size, " workers"))
	}
	row := func(title string, figure func(overhead.Scale) float64) {
		cells := []string{title}
		for _, size := range sizes {
			var values []float64
			for _, run := range bySize[size] {
				values = append(values, figure(run))
			}
			cell := "-" // not measured
			if slices.ContainsFunc(values, func(value float64) bool { return value != 0 }) {
				cell = spreadCell(spreadOf(values))
			}
			cells = append(cells, cell)
		}
		rows = append(rows, cells)
	}
	row("From a router's start until it has all ready, s", func(s overhead.Scale) float64 { return s.Discovery.Seconds() })
	row("Router CPU meanwhile, s", func(s overhead.Scale) float64 { return s.DiscoveryCPU.Seconds() })
	row("Idle router, % of a core", func(s overhead.Scale) float64 { return 100 * s.IdleCPU })
	row("One idle worker, % of a core", func(s overhead.Scale) float64 { return 100 * s.WorkerIdleCPU })
	row("Router RSS, MiB", func(s overhead.Scale) float64 { return float64(s.Resident) / (1 << 20) })
	row("Mean pick, µs", func(s overhead.Scale) float64 { return 1e6 * s.Pick.Seconds() })
	row("Router CPU a request, µs", func(s overhead.Scale) float64 { return 1e6 * s.RequestCPU.Seconds() })
	row("CPU to hear of another router's request, µs", func(s overhead.Scale) float64 { return 1e6 * s.BystanderCPU.Seconds() })
	row("One reading of /metrics, s", func(s overhead.Scale) float64 { return s.Scrape.Seconds() })
	row("Size of /metrics, MiB", func(s overhead.Scale) float64 { return float64(s.ScrapeBytes) / (1 << 20) })
	return table(rows)
}
