package report

import (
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
mean over the seeds. A ratio is to the peer that is best at that figure, on the same seeds. Brackets hold the least and
the most that one seed gave. Lower is better, except for capacity.
`

// tallestBar keeps one overloaded router from flattening the other bars.
const tallestBar = 2

// Comparison is runs of several routers over simulated fleets.
type Comparison struct {
	Runs       []arena.Record
	Capacities []arena.Capacity
	// Usual is the load that the plot shows.
	Usual arena.Load
}

func contestOf(r arena.Record) string      { return r.Trial.Scenario.Name + " at " + r.Trial.Load.String() }
func routerOf(r arena.Record) arena.Router { return r.Trial.Router }

func (c Comparison) hasRoles() bool { return len(c.Runs) > 0 && c.Runs[0].Trial.Fleet.Link.Used() }

// Markdown returns a table for each workload and load, one for each workload's capacities, and a list of the flagged runs.
func (c Comparison) Markdown() string {
	var text strings.Builder
	if c.hasRoles() {
		text.WriteString(rolesSections(c.Runs))
	} else {
		text.WriteString(preamble)
		for _, contest := range groupBy(c.Runs, contestOf) {
			text.WriteString(latencySection(contest))
		}
	}
	for _, contest := range groupBy(c.Capacities, func(c arena.Capacity) string { return c.Kept.Trial.Scenario.Name }) {
		text.WriteString(capacitySection(contest))
	}
	used := slices.Clone(c.Runs)
	for _, capacity := range c.Capacities {
		used = append(used, capacity.Kept, capacity.Missed)
	}
	heading := "\n## Flagged runs\n\n"
	for _, same := range groupBy(used, func(r arena.Record) arena.Trial { return r.Trial }) {
		if flags := same[0].Result.Flags(); len(flags) > 0 {
			fmt.Fprintf(&text, "%s- %s: %s\n", heading, same[0].Trial, strings.Join(flags, ", "))
			heading = ""
		}
	}
	return text.String()
}

func latencySection(contest []arena.Record) string {
	heading := []string{"Router"}
	for _, f := range figures {
		heading = append(heading, f.name+" ratio")
	}
	rows := [][]string{slices.Concat(heading, latencyHeadings(), []string{"Seeds", "Slowest clock", "Most host CPU"})}
	for _, own := range groupBy(contest, routerOf) {
		row := []string{string(routerOf(own[0]))}
		for _, f := range figures {
			row = append(row, f.scores(contest).toBestPeer(routerOf(own[0]), lower).String())
		}
		mean, speedup := average(own)
		rows = append(rows, slices.Concat(row, latencyCells(mean), []string{fmt.Sprint(len(own)), fmt.Sprintf("%.3gx", speedup), percent(mean.HostCPU)}))
	}
	t, engines := contest[0].Trial, "engines"
	if t.Mockers.Used() {
		engines = "of Dynamo's mock engines"
	}
	return fmt.Sprintf("\n## %s (simulated)\n\n%d %s, %d of them at half speed; %.2f requests/s; lengths divided by %g.\n\n%s",
		contestOf(contest[0]), t.Fleet.Engines, engines, t.Scenario.HalfSpeedEngines, t.Rate(), t.Scenario.Scale.Shrink, table(rows))
}

func capacitySection(contest []arena.Capacity) string {
	rates := scores{}
	for _, c := range contest {
		rates.add(c.Kept.Trial, c.Rate)
	}
	rows := [][]string{{"Router", "Capacity ratio", "Requests a second", "By seed"}}
	for _, own := range groupBy(contest, func(c arena.Capacity) arena.Router { return routerOf(c.Kept) }) {
		var seeds []string
		for _, c := range own {
			seeds = append(seeds, fmt.Sprintf("%d: %.2f", c.Kept.Trial.Seed, c.Rate))
		}
		router := routerOf(own[0].Kept)
		rows = append(rows, []string{
			string(router), rates.toBestPeer(router, higher).String(), rates.over(router, func(uint64) float64 { return 1 }).String(), strings.Join(seeds, ", "),
		})
	}
	scenario := contest[0].Kept.Trial.Scenario
	var bounds []string
	if bound := scenario.Target.FirstTokenP99; bound > 0 {
		bounds = append(bounds, fmt.Sprint("a p99 first-token time of ", bound))
	}
	if bound := scenario.Target.EndToEndMean; bound > 0 {
		bounds = append(bounds, fmt.Sprint("a mean end-to-end time of ", bound))
	}
	return fmt.Sprintf("\n## Capacity on %s (simulated)\n\nThe highest rate that keeps %s,\ninterpolated between a run that kept it and one that missed it.\n\n%s",
		scenario.Name, strings.Join(bounds, " and "), table(rows))
}

// Save writes routing.md into a directory that exists, and routing.svg if there are runs at the usual load.
// A comparison of roles has only roles.md.
func (c Comparison) Save(dir string) error {
	if c.hasRoles() {
		return os.WriteFile(filepath.Join(dir, "roles.md"), []byte(c.Markdown()), 0o644)
	}
	err := os.WriteFile(filepath.Join(dir, "routing.md"), []byte(c.Markdown()), 0o644)
	usual := slices.DeleteFunc(slices.Clone(c.Runs), func(r arena.Record) bool { return r.Trial.Load != c.Usual })
	if err != nil || len(usual) == 0 {
		return err
	}
	plots := make([]*plot.Plot, len(figures))
	for i, f := range figures {
		if plots[i], err = f.plot(usual); err != nil {
			return err
		}
	}
	return savePlots(filepath.Join(dir, "routing.svg"), plots...)
}

func (f figure) plot(records []arena.Record) (*plot.Plot, error) {
	p := plot.New()
	p.Title.Text = fmt.Sprintf("%s on simulated engines (lower is better; bars are cut at %d)", f.name, tallestBar)
	p.Y.Label.Text = "ratio to the best peer"
	// Labels follow their swatches, because a viewer that lacks the font draws the text wider.
	p.Legend.Top, p.Legend.Left, p.Legend.XOffs = true, true, plotWidth-2.5*vg.Inch
	p.Legend.TextStyle.Font.Size, p.Legend.Padding = 10, vg.Points(4)

	all, routers := groupBy(records, contestOf), groupBy(records, routerOf)
	barWidth := min(10, 0.6*plotWidth/vg.Length(len(all)*(len(routers)+1)))
	for i, own := range routers {
		router := routerOf(own[0])
		heights := make(plotter.Values, len(all))
		for j, contest := range all {
			heights[j] = min(f.scores(contest).toBestPeer(router, lower).overall, tallestBar)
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
		names = append(names, contest[0].Trial.Scenario.Name)
	}
	p.NominalX(names...)
	par := plotter.NewFunction(func(float64) float64 { return 1 })
	par.Dashes, par.XMin, par.XMax = plotutil.Dashes(1), -0.5, float64(len(all))-0.5
	p.Add(par)
	// The space on the right is the legend's.
	p.X.Min, p.X.Max, p.Y.Max = -0.5, 1.22*float64(len(all))-0.5, tallestBar
	return p, nil
}
