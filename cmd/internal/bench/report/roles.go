package report

import (
	"fmt"
	"slices"
	"strings"

	"flotilla/cmd/internal/bench/arena"
	"flotilla/cmd/internal/bench/replay"
)

const rolesPreamble = `# Roles on a simulated fleet

The routers are real. The engines and their links are simulated, and nothing here has run on a GPU. Times are in seconds of
the full-size system, and each figure is the mean over the seeds. Brackets hold the least and the most that one seed gave.
A ratio is Flotilla's time, with every worker in the role any, to another's on the same seeds. Lower is better.

`

var gapP99 = figure{"p99 gap between two tokens", func(r replay.Result) float64 { return r.Gap.P99 }}

// claim is a row of ratios. Of several rivals it takes the one that is best at chosenBy.
type claim struct {
	against          string
	own              arena.Router
	isRival          func(arena.Router) bool
	figure, chosenBy figure
}

func claims() []claim {
	withoutRoles := func(r arena.Router) bool { return r == arena.WithoutRoles }
	const whole, split, plain, slow = "The best peer without a split", "vllm-router at its best fixed split", "Flotilla without roles", "The same, from a link ten times slower"
	return []claim{
		{whole, arena.AnyRole, arena.Router.IsPeer, endToEndMean, endToEndMean},
		{whole, arena.AnyRole, arena.Router.IsPeer, gapP99, gapP99},
		{split, arena.AnyRole, arena.Router.IsSplitPeer, endToEndMean, endToEndMean},
		{split, arena.AnyRole, arena.Router.IsSplitPeer, firstTokenP99, endToEndMean},
		{plain, arena.AnyRole, withoutRoles, endToEndMean, endToEndMean},
		{plain, arena.AnyRole, withoutRoles, gapP99, gapP99},
		{slow, arena.AnyRoleOnSlowLink, withoutRoles, endToEndMean, endToEndMean},
		{slow, arena.AnyRoleOnSlowLink, withoutRoles, gapP99, gapP99},
		{slow, arena.AnyRoleOnSlowLink, withoutRoles, firstTokenP99, firstTokenP99},
	}
}

func (c claim) cell(contest []arena.Record) string {
	rival, _ := c.chosenBy.scores(contest).toBest(c.own, c.isRival, lower)
	if rival == "" {
		return unknown
	}
	s := c.figure.scores(contest)
	return fmt.Sprintf("%s to %s", s.over(c.own, func(seed uint64) float64 { return s[rival][seed] }), rival)
}

// rolesSections returns the ratios, with a column for each workload and load, and then each contestant's own figures.
func rolesSections(runs []arena.Record) string {
	contests := groupBy(runs, contestOf)
	rows := [][]string{{"Against", "Figure"}}
	for _, contest := range contests {
		rows[0] = append(rows[0], contestOf(contest[0]))
	}
	for _, c := range claims() {
		row := []string{c.against, c.figure.name}
		for _, contest := range contests {
			row = append(row, c.cell(contest))
		}
		rows = append(rows, row)
	}
	var text strings.Builder
	text.WriteString(rolesPreamble + table(rows))
	for _, contest := range contests {
		text.WriteString(rolesSection(contest))
	}
	return text.String()
}

func rolesSection(contest []arena.Record) string {
	rows := [][]string{slices.Concat([]string{"Router"}, latencyHeadings(), []string{"Gap mean", "p99", "Split", "Seeds", "Slowest clock", "Most host CPU"})}
	for _, own := range groupBy(contest, routerOf) {
		mean, speedup := average(own)
		rows = append(rows, slices.Concat([]string{string(routerOf(own[0]))}, latencyCells(mean), []string{
			fmt.Sprintf("%.4f", mean.Gap.Mean), fmt.Sprintf("%.4f", mean.Gap.P99), percent(mean.Split),
			fmt.Sprint(len(own)), fmt.Sprintf("%.3gx", speedup), percent(mean.HostCPU),
		}))
	}
	t := contest[0].Trial
	return fmt.Sprintf("\n## %s (simulated)\n\n%d engines, each with a link of %g Gb/s; %g bytes a token; %.2f requests/s; lengths divided by %g.\n\n%s",
		contestOf(contest[0]), t.Fleet.Engines, t.Fleet.Link.Gigabits, t.Fleet.Link.TokenBytes, t.Rate(), t.Scenario.Scale.Shrink, table(rows))
}
