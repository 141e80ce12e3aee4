package report

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/plotutil"

	"flotilla/cmd/internal/bench/replay"
)

// Sweep is runs of one workload against one server, at one or more rates.
type Sweep struct {
	URL      string `json:"url"`
	Model    string `json:"model"`
	Workload string `json:"workload"`
	// ExactMaxTokens is as in replay.Server.
	ExactMaxTokens bool  `json:"exact_max_tokens"`
	Runs           []Run `json:"runs"`
	// Target and HighestRate are those of a search.
	Target      replay.Target `json:"target,omitzero"`
	HighestRate float64       `json:"highest_rate,omitzero"`
}

// Run is one run of a sweep.
type Run struct {
	// Rate is the requests a second that were planned.
	Rate float64 `json:"rate"`
	Seed uint64  `json:"seed"`
	replay.Result
}

func (s Sweep) byRate() []Run {
	return slices.SortedStableFunc(slices.Values(s.Runs), func(a, b Run) int { return cmp.Compare(a.Rate, b.Rate) })
}

// Markdown returns the sweep's table.
func (s Sweep) Markdown() string {
	rows := [][]string{slices.Concat([]string{"Requests/s", "Measured"}, latencyHeadings(), []string{"Host CPU"})}
	var notes strings.Builder
	for _, run := range s.byRate() {
		rate := fmt.Sprintf("%.2f", run.Rate)
		rows = append(rows, slices.Concat([]string{rate, fmt.Sprint(run.Measured)}, latencyCells(run.Result), []string{percent(run.HostCPU)}))
		if flags := run.Flags(); len(flags) > 0 {
			fmt.Fprintf(&notes, "\nFlagged at %s requests/s: %s.\n", rate, strings.Join(flags, ", "))
		}
	}
	if s.ExactMaxTokens {
		notes.WriteString("\nEach request's max_tokens was its answer's length, which real clients do not know and a router can use.\n")
	}
	if s.HighestRate > 0 {
		fmt.Fprintf(&notes, "\nThe highest rate that keeps the target is %.2f requests/s.\n", s.HighestRate)
	}
	return fmt.Sprintf("Workload %s on %s at %s. Times are in seconds.\n\n%s%s", s.Workload, s.Model, s.URL, table(rows), &notes)
}

// Save writes results.json, results.md and results.svg into a directory.
func (s Sweep) Save(dir string) error {
	content, err := json.MarshalIndent(s, "", "  ")
	if err != nil {
		return err
	}
	firstToken, err1 := s.plot("First token", func(r Run) replay.Latency { return r.FirstToken })
	endToEnd, err2 := s.plot("End to end", func(r Run) replay.Latency { return r.EndToEnd })
	if err := errors.Join(err1, err2, os.MkdirAll(dir, 0o755)); err != nil {
		return err
	}
	return errors.Join(
		os.WriteFile(filepath.Join(dir, "results.json"), append(content, '\n'), 0o644),
		os.WriteFile(filepath.Join(dir, "results.md"), []byte(s.Markdown()), 0o644),
		savePlots(filepath.Join(dir, "results.svg"), firstToken, endToEnd),
	)
}

func (s Sweep) plot(title string, latency func(Run) replay.Latency) (*plot.Plot, error) {
	var mean, p50, p99 plotter.XYs
	for _, run := range s.byRate() {
		if l := latency(run); run.Measured > 0 {
			mean = append(mean, plotter.XY{X: run.Rate, Y: l.Mean})
			p50 = append(p50, plotter.XY{X: run.Rate, Y: l.P50})
			p99 = append(p99, plotter.XY{X: run.Rate, Y: l.P99})
		}
	}
	p := plot.New()
	p.Title.Text = fmt.Sprintf("%s: %s on %s", title, s.Workload, s.Model)
	p.X.Label.Text, p.Y.Label.Text = "requests/s", "seconds"
	p.X.Min, p.Y.Min = 0, 0
	p.Legend.Top, p.Legend.Left = true, true
	return p, plotutil.AddLinePoints(p, "mean", mean, "p50", p50, "p99", p99)
}
