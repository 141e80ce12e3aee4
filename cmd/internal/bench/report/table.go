// Package report turns results into Markdown tables and plots.
package report

import (
	"fmt"
	"strings"
	"unicode/utf8"

	"flotilla/cmd/internal/bench/replay"
)

const unknown = "-"

// table lays out Markdown that also reads well as text. The first row is the heading.
func table(rows [][]string) string {
	widths := make([]int, len(rows[0]))
	for _, row := range rows {
		for i, cell := range row {
			widths[i] = max(widths[i], utf8.RuneCountInString(cell))
		}
	}
	var text strings.Builder
	for n, row := range rows {
		for i, cell := range row {
			fmt.Fprintf(&text, "| %-*s ", widths[i], cell)
		}
		text.WriteString("|\n")
		if n == 0 {
			for _, width := range widths {
				text.WriteString("|" + strings.Repeat("-", width+2))
			}
			text.WriteString("|\n")
		}
	}
	return text.String()
}

func percent(share *float64) string {
	if share == nil {
		return unknown
	}
	return fmt.Sprintf("%.1f%%", 100**share)
}

func latencyHeadings() []string {
	return []string{"First token mean", "p50", "p99", "End to end mean", "p50", "p99", "Cache hits", "Errors"}
}

func latencyCells(r replay.Result) []string {
	var cells []string
	for _, seconds := range []float64{r.FirstToken.Mean, r.FirstToken.P50, r.FirstToken.P99, r.EndToEnd.Mean, r.EndToEnd.P50, r.EndToEnd.P99} {
		if r.Measured == 0 {
			cells = append(cells, unknown)
		} else {
			cells = append(cells, fmt.Sprintf("%.3f", seconds))
		}
	}
	return append(cells, percent(r.CacheHits), fmt.Sprint(r.Errors))
}

// Line describes a result briefly.
func Line(r replay.Result) string {
	line := fmt.Sprintf("end to end %.2f s mean, first token %.2f s p99, cache hits %s, %d measured, host CPU %s",
		r.EndToEnd.Mean, r.FirstToken.P99, percent(r.CacheHits), r.Measured, percent(r.HostCPU))
	if r.Split != nil {
		line += fmt.Sprintf(", gap %.0f ms p99, split %s", 1000*r.Gap.P99, percent(r.Split))
	}
	if flags := r.Flags(); len(flags) > 0 {
		line += "; FLAGGED: " + strings.Join(flags, ", ")
	}
	return line
}
