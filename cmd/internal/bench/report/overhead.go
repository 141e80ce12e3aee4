package report

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"flotilla/cmd/internal/bench/arena"
	"flotilla/cmd/internal/bench/overhead"
)

const overheadPreamble = `# What a router costs

Each cell is a median, with the range in brackets. A ratio is to the best of the peer routers, which nginx is not one of.
`

// Overhead is what several routers cost.
type Overhead overhead.Results

// cost is one router's standing at one figure.
type cost struct {
	router arena.Router
	alone  overhead.Spread
	// workers and together are nil for a router without workers, and hostCPU where it was not read.
	workers, together, hostCPU *overhead.Spread
	samples                    int
}

func (o Overhead) costs(figure overhead.Figure) (costs []cost) {
	for _, router := range overhead.Routers() {
		var alone, workers, together, hostCPU []float64
		for _, s := range o[figure.Name][router] {
			if alone = append(alone, s.Router); s.Workers != nil {
				workers, together = append(workers, *s.Workers), append(together, s.Router+*s.Workers)
			}
			if s.HostCPU != nil {
				hostCPU = append(hostCPU, *s.HostCPU)
			}
		}
		if len(alone) > 0 {
			costs = append(costs, cost{router, *spreadOf(alone), spreadOf(workers), spreadOf(together), spreadOf(hostCPU), len(alone)})
		}
	}
	return costs
}

func spreadOf(values []float64) *overhead.Spread {
	if len(values) == 0 {
		return nil
	}
	return new(overhead.SpreadOf(values))
}

// bestPeer returns +Inf if no peer was measured.
func bestPeer(costs []cost) float64 {
	best := math.Inf(1)
	for _, c := range costs {
		if c.router.IsPeer() {
			best = min(best, c.alone.Median)
		}
	}
	return best
}

// Markdown returns a table for each of the figures that has results.
func (o Overhead) Markdown(figures []overhead.Figure) string {
	var text strings.Builder
	text.WriteString(overheadPreamble)
	for _, figure := range figures {
		costs := o.costs(figure)
		if len(costs) == 0 {
			continue
		}
		best := bestPeer(costs)
		rows := [][]string{{"Router", "Alone", "Ratio", "Its workers", "Together", "Ratio", "Host CPU", "Runs"}}
		for _, c := range costs {
			together, host := unknown, unknown
			if c.together != nil {
				together = ratio(c.together.Median / best)
			}
			if c.hostCPU != nil {
				host = percent(&c.hostCPU.Median)
			}
			rows = append(rows, []string{
				string(c.router), spreadCell(&c.alone), ratio(c.alone.Median / best), spreadCell(c.workers), spreadCell(c.together), together, host, fmt.Sprint(c.samples),
			})
		}
		fmt.Fprintf(&text, "\n## %s, in %s\n\n%s", figure.Title, figure.Unit, table(rows))
	}
	return text.String()
}

func spreadCell(s *overhead.Spread) string {
	if s == nil {
		return unknown
	}
	decimals := slices.IndexFunc([]float64{100, 1, math.Inf(-1)}, func(least float64) bool { return s.Median >= least })
	return fmt.Sprintf("%.*f (%.*f-%.*f)", decimals, s.Median, decimals, s.Min, decimals, s.Max)
}
