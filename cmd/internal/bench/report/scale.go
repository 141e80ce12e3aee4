package report

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"flotilla/cmd/internal/bench/overhead"
)

// Scale returns tables of medians, with ranges in brackets. chunk is a router's CPU for one.
func Scale(results overhead.ScaleResults, chunk time.Duration) string {
	joins := columnsOf(results.Joins, "workers", func(s overhead.Scale) int { return s.Workers })
	hearing := columnsOf(results.Hearing, "routers", func(h overhead.Hearing) int { return h.Routers })
	text := joinsTable(joins)
	if len(hearing.sizes) > 0 {
		text += "\n" + hearingTable(hearing)
	}
	if len(hearing.sizes) == 0 || len(joins.sizes) < 2 {
		return text + "\nThe routers for 10,000 GPUs are worked out from two sizes of fleet, and hearing.\n"
	}
	return text + "\n" + paperTable(costsOf(joins, hearing, chunk).OnPaper())
}

// columns are the runs of each size, and a table of them.
type columns[Run any] struct {
	sizes []int
	runs  map[int][]Run
	rows  [][]string
}

func columnsOf[Run any](runs []Run, unit string, sizeOf func(Run) int) *columns[Run] {
	c := &columns[Run]{runs: map[int][]Run{}, rows: [][]string{{"Figure"}}}
	for _, run := range runs {
		c.runs[sizeOf(run)] = append(c.runs[sizeOf(run)], run)
	}
	c.sizes = slices.Sorted(maps.Keys(c.runs))
	for _, size := range c.sizes {
		c.rows[0] = append(c.rows[0], fmt.Sprint(size, " ", unit))
	}
	return c
}

func (c *columns[Run]) spread(size int, figure func(Run) float64) *overhead.Spread {
	var values []float64
	for _, run := range c.runs[size] {
		values = append(values, figure(run))
	}
	return spreadOf(values)
}

func (c *columns[Run]) median(size int, figure func(Run) time.Duration) time.Duration {
	return time.Duration(c.spread(size, func(run Run) float64 { return float64(figure(run)) }).Median)
}

func (c *columns[Run]) row(title string, figure func(Run) float64) {
	cells := []string{title}
	for _, size := range c.sizes {
		cells = append(cells, spreadCell(c.spread(size, figure)))
	}
	c.rows = append(c.rows, cells)
}

func joinsTable(joins *columns[overhead.Scale]) string {
	row := joins.row
	row("From a router's start until it has all ready, s", func(s overhead.Scale) float64 { return s.Discovery.Seconds() })
	row("Router CPU meanwhile, s", func(s overhead.Scale) float64 { return s.DiscoveryCPU.Seconds() })
	row("Idle router, % of a core", func(s overhead.Scale) float64 { return 100 * s.IdleCPU })
	row("One idle worker, % of a core", func(s overhead.Scale) float64 { return 100 * s.WorkerIdleCPU })
	row("Router RSS, MiB", func(s overhead.Scale) float64 { return float64(s.Resident) / (1 << 20) })
	row("Mean pick, µs", func(s overhead.Scale) float64 { return 1e6 * s.Pick.Seconds() })
	row("Router CPU a request, µs", func(s overhead.Scale) float64 { return 1e6 * s.RequestCPU.Seconds() })
	row("Worker CPU a request, µs", func(s overhead.Scale) float64 { return 1e6 * s.WorkerCPU.Seconds() })
	row("One reading of /metrics, s", func(s overhead.Scale) float64 { return s.Scrape.Seconds() })
	row("Size of /metrics, MiB", func(s overhead.Scale) float64 { return float64(s.ScrapeBytes) / (1 << 20) })
	return table(joins.rows)
}

func hearingTable(hearing *columns[overhead.Hearing]) string {
	row := hearing.row
	row("Router CPU to serve a request, µs", func(h overhead.Hearing) float64 { return 1e6 * h.ServeCPU.Seconds() })
	row("Worker CPU for it, µs", func(h overhead.Hearing) float64 { return 1e6 * h.WorkerCPU.Seconds() })
	row("Another router's CPU to hear of it, µs", func(h overhead.Hearing) float64 { return 1e6 * h.HearCPU.Seconds() })
	row("Hearing against serving", func(h overhead.Hearing) float64 { return h.HearCPU.Seconds() / h.ServeCPU.Seconds() })
	row("The same, if the router is woken for each", func(h overhead.Hearing) float64 { return h.BusyHearCPU.Seconds() / h.ServeCPU.Seconds() })
	return table(hearing.rows)
}

// costsOf takes the largest fleet's costs, and the dearest hearing.
func costsOf(joins *columns[overhead.Scale], hearing *columns[overhead.Hearing], chunk time.Duration) overhead.Costs {
	pickAmong := func(workers int) overhead.PickAmong {
		return overhead.PickAmong{Workers: workers, Pick: joins.median(workers, func(s overhead.Scale) time.Duration { return s.Pick })}
	}
	largest := slices.Max(joins.sizes)
	costs := overhead.Costs{
		Chunk: chunk, Small: pickAmong(joins.sizes[0]), Large: pickAmong(largest),
		Request:  joins.median(largest, func(s overhead.Scale) time.Duration { return s.RequestCPU - s.Pick }),
		IdleLink: joins.spread(largest, func(s overhead.Scale) float64 { return s.IdleCPU }).Median / float64(largest),
	}
	for _, routers := range hearing.sizes {
		costs.Hear = max(costs.Hear, hearing.median(routers, func(h overhead.Hearing) time.Duration { return h.HearCPU }))
		costs.BusyHear = max(costs.BusyHear, hearing.median(routers, func(h overhead.Hearing) time.Duration { return h.BusyHearCPU }))
	}
	return costs
}

func paperTable(p overhead.Paper) string {
	cores := func(value float64) string { return fmt.Sprintf("%.1f", value) }
	return table([][]string{
		{"10,000 GPUs, on paper", "Figure"},
		{"Chunks, cores in all", cores(p.Chunks)},
		{"Requests without their picks, cores in all", cores(p.Requests)},
		{"Picks, cores in all", cores(p.Picks)},
		{"Wake-ups for news, cores in all", cores(p.WakeUps)},
		{"Hearing, cores in every router", cores(p.Hearing)},
		{"Idle links, cores in every router", cores(p.IdleLinks)},
		{"Routers of 16 cores", fmt.Sprint(p.Routers())},
	})
}
