package report

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/plotutil"
	"gonum.org/v1/plot/vg"

	"flotilla/cmd/internal/bench/arena"
)

const preamble = `# Routing on a simulated fleet

The routers are real and the engines are simulated. Times are in seconds of the full-size system, and each figure is the
mean over the seeds. A ratio is to the peer that is best at that figure, on the same seeds; lower is better.
`

// tallestBar keeps one overloaded router from flattening the other bars.
const tallestBar = 2

// Comparison is runs of several routers over simulated fleets.
type Comparison []arena.Record

// Markdown returns a table for each workload, and a list of the flagged runs.
func (c Comparison) Markdown() string {
	var text strings.Builder
	text.WriteString(preamble)
	for _, contest := range contests(c) {
		rows := [][]string{slices.Concat([]string{"Router", "Mean end to end ratio", "p99 first token ratio"}, latencyHeadings(), []string{"Seeds", "Slowest clock", "Most host CPU"})}
		for _, s := range contest.standings {
			rows = append(rows, slices.Concat([]string{string(s.router), ratio(s.endToEnd), ratio(s.firstToken)},
				latencyCells(s.Result), []string{fmt.Sprint(len(s.seeds)), fmt.Sprintf("%.3gx", s.speedup), percent(s.HostCPU)}))
		}
		t := contest.trial
		fmt.Fprintf(&text, "\n## %s (simulated)\n\n%d engines, %d of them at half speed; %.2f requests/s; lengths divided by %g.\n\n%s",
			t.Scenario.Name, t.Fleet.Engines, t.Scenario.HalfSpeedEngines, t.Rate, t.Scenario.Scale.Shrink, table(rows))
	}
	heading := "\n## Flagged runs\n\n"
	for _, record := range c {
		if flags := record.Result.Flags(); len(flags) > 0 {
			fmt.Fprintf(&text, "%s- %s: %s\n", heading, record.Trial, strings.Join(flags, ", "))
			heading = ""
		}
	}
	return text.String()
}

func ratio(r float64) string {
	if r == 0 {
		return unknown
	}
	return fmt.Sprintf("%.2f", r)
}

// Save writes routing.md and routing.svg into a directory that exists.
func (c Comparison) Save(dir string) error {
	endToEnd, err1 := c.plot("Mean end-to-end time", func(s standing) float64 { return s.endToEnd })
	firstToken, err2 := c.plot("p99 first-token time", func(s standing) float64 { return s.firstToken })
	if err := errors.Join(err1, err2); err != nil {
		return err
	}
	return errors.Join(
		os.WriteFile(filepath.Join(dir, "routing.md"), []byte(c.Markdown()), 0o644),
		savePlots(filepath.Join(dir, "routing.svg"), endToEnd, firstToken),
	)
}

func (c Comparison) plot(title string, figure func(standing) float64) (*plot.Plot, error) {
	const barWidth = 10 * vg.Length(1)
	p := plot.New()
	p.Title.Text = fmt.Sprintf("%s on simulated engines (lower is better; bars are cut at %d)", title, tallestBar)
	p.Y.Label.Text = "ratio to the best peer"
	// Labels follow their swatches, because a viewer that lacks the font draws the text wider.
	p.Legend.Top, p.Legend.Left, p.Legend.XOffs = true, true, plotWidth-2.5*vg.Inch
	p.Legend.TextStyle.Font.Size, p.Legend.Padding = 10, vg.Points(4)

	all := contests(c)
	routers := groupBy(c, func(r arena.Record) arena.Router { return r.Trial.Router })
	for i, records := range routers {
		router := records[0].Trial.Router
		heights := make(plotter.Values, len(all))
		for j, contest := range all {
			if k := slices.IndexFunc(contest.standings, func(s standing) bool { return s.router == router }); k >= 0 {
				heights[j] = min(figure(contest.standings[k]), tallestBar)
			}
		}
		bars, err := plotter.NewBarChart(heights, barWidth)
		if err != nil {
			return nil, err
		}
		bars.Color, bars.LineStyle.Width = plotutil.Color(i), 0
		bars.Offset = barWidth * (vg.Length(i) - vg.Length(len(routers)-1)/2)
		p.Add(bars)
		p.Legend.Add(string(router), bars)
	}
	var names []string
	for _, contest := range all {
		names = append(names, contest.trial.Scenario.Name)
	}
	p.NominalX(names...)
	par := plotter.NewFunction(func(float64) float64 { return 1 })
	par.Dashes, par.XMin, par.XMax = plotutil.Dashes(1), -0.5, float64(len(all))-0.5
	p.Add(par)
	// The space on the right is the legend's.
	p.X.Min, p.X.Max, p.Y.Max = -0.5, 1.22*float64(len(all))-0.5, tallestBar
	return p, nil
}
