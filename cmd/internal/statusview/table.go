// Package statusview shows a router's status on a terminal. No text of a worker, an
// engine or a client leaves it with a character that could steer one.
package statusview

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"flotilla/cmd/internal/adminclient"
	"flotilla/internal/printable"
	"flotilla/internal/protocol"
	"flotilla/internal/router/fleet"
	"flotilla/internal/router/history"
)

// recent is how many events and requests are listed.
const recent = 5

// Tables returns the status as text.
func Tables(status *adminclient.Status) string {
	var text strings.Builder
	t := table{tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)}
	for _, section := range []func(*adminclient.Status){t.summary, t.models, t.workers, t.events, t.requests} {
		section(status)
	}
	_ = t.Flush() // a Builder takes everything
	return text.String()
}

type table struct{ *tabwriter.Writer }

func (t table) row(cells ...string) {
	for i, cell := range cells {
		cells[i] = printable.Line(cell)
	}
	fmt.Fprintln(t, strings.TrimRight(strings.Join(cells, "\t"), "\t"))
}

// heading starts a table whose columns are independent of the last one's.
func (t table) heading(cells ...string) {
	t.row()
	t.row(cells...)
}

func (t table) summary(status *adminclient.Status) {
	t.row("API", fmt.Sprintf("%s, up %s", status.APIURL, time.Duration(status.Time-status.Started)*time.Second))
	if len(status.Samples) == 0 {
		return
	}
	now := status.Samples[len(status.Samples)-1]
	t.row("Throughput", fmt.Sprintf("%s tokens/s, %.1f requests/s", figure("%.0f", now.TokensPerSecond), now.RequestsPerSecond))
	t.row("First token", fmt.Sprintf("median %s, p95 %s", duration(now.FirstTokenP50), duration(now.FirstTokenP95)))
	t.row("Queue", fmt.Sprintf("%d waiting, %d in flight", now.Waiting, now.InFlight))
}

func (t table) models(status *adminclient.Status) {
	if len(status.Models) > 0 {
		t.heading("MODEL", "LIMIT", "SET BY", "READY")
	}
	for _, m := range status.Models {
		t.row(m.ID, fmt.Sprint(m.MaxModelLen), *cmp.Or(m.LimitedBy, new("--max-model-len")), fmt.Sprintf("%d/%d", m.ReadyWorkers, m.Workers))
	}
	if len(status.Models) > 0 && status.LengthPolicy == fleet.LengthFit {
		t.row("  Under --length-policy fit, a limit is the largest worker's, and smaller ones take the requests that they can hold.")
	}
	for _, m := range status.Models {
		for i, variant := range m.Variants {
			switch {
			case len(variant.DiffersIn) > 0:
				t.row(fmt.Sprintf("  %s on %s differs from that on %s in its %s",
					m.ID, some(variant.Workers), some(m.Variants[0].Workers), protocol.JoinDifferences(variant.DiffersIn)))
				if variant.DiffersIn[0] == protocol.UnprovenWeights {
					t.row("  If they are one checkpoint, give all these workers the same --weights-version.")
				}
			case i > 0 && m.Parent == "": // an adapter is measured only when it is used
				t.row(fmt.Sprintf("  %s on %s is not measured", m.ID, some(variant.Workers)))
			}
		}
	}
}

// some lists the first few names.
func some(names []string) string {
	const listed = 3
	if len(names) > listed {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:listed], ", "), len(names)-listed)
	}
	return strings.Join(names, ", ")
}

func (t table) workers(status *adminclient.Status) {
	if len(status.Workers) == 0 {
		t.heading("There are no workers. Put one in front of an engine's usual command:")
		t.heading("    " + status.Join.Command + " -- vllm serve MODEL")
		return
	}
	gapsHeading, noGap, gaps := "", "", map[string]string{}
	for i, gap := range status.Gaps {
		gapsHeading, noGap = "CANNOT RESUME", "none"
		for _, name := range gap.Workers {
			gaps[name] += fmt.Sprintf("[%d]", i+1)
		}
	}
	t.heading("WORKER", "STATE", "ENGINE", "MODEL", "LIMIT", "LOAD", "WAITING", "KV", "CACHE HITS", "DRAFTS", "SERVED", gapsHeading)
	for _, w := range status.Workers {
		state := string(w.State)
		if w.Paused != "" {
			state += " (" + string(w.Paused) + ")"
		} else if w.Resting {
			state += " (resting)"
		}
		t.row(w.Name, state, cmp.Or(strings.TrimSpace(w.Engine+" "+w.EngineVersion), dash), cmp.Or(cmp.Or(w.Models...), dash),
			figure("%d", w.MaxModelLen), fmt.Sprint(w.Sequences), figure("%d", w.EngineWaiting),
			percent(w.KVCacheUsage), percent(w.CacheHitRate), percent(w.DraftAcceptanceRate), fmt.Sprint(w.Served), cmp.Or(gaps[w.Name], noGap))
	}
	for _, w := range status.Workers {
		if w.Reason != "" {
			t.row(fmt.Sprintf("  %s is %s: %s", w.Name, w.State, w.Reason))
		}
	}
	for i, gap := range status.Gaps {
		t.row("  " + strings.TrimSpace(fmt.Sprintf("[%d] %s cannot resume %s. %s", i+1, some(gap.Workers), gap.Streams, gap.Remedy)))
	}
}

func (t table) events(status *adminclient.Status) {
	if len(status.Events) > 0 {
		t.heading("TIME", "EVENT")
	}
	for _, event := range status.Events[:min(len(status.Events), recent)] {
		t.row(clock(event.Time), describe(event))
	}
}

func describe(e history.Event) string {
	switch e.Kind {
	case history.KindState:
		return strings.TrimSuffix(fmt.Sprintf("%s is %s: %s", e.Worker, e.State, e.Reason), ": ")
	case history.KindLimit:
		return fmt.Sprintf("the limit of %s is now %d, set by %s", e.Model, e.Limit, cmp.Or(e.Worker, "--max-model-len"))
	case history.KindResumed:
		return fmt.Sprintf("streams cut on %s were resumed: %d", e.Worker, e.Streams)
	}
	return e.Worker + " " + string(e.Kind)
}

func (t table) requests(status *adminclient.Status) {
	if len(status.Requests) > 0 {
		t.heading("TIME", "REQUEST", "OUTCOME", "PROMPT", "OUTPUT", "FIRST TOKEN", "TOTAL", "WORKERS")
	}
	for _, r := range status.Requests[:min(len(status.Requests), recent)] {
		var workers []string
		for _, call := range r.Calls {
			if !slices.Contains(workers, call.Worker) {
				workers = append(workers, call.Worker)
			}
		}
		if r.Resumed {
			r.Outcome = "resumed"
		}
		t.row(clock(r.Arrival+history.Time(r.Duration/1000)), fmt.Sprintf("%.36s", r.ID), fmt.Sprint(r.Outcome, " ", r.Status), figure("%d", r.PromptTokens), figure("%d", r.CompletionTokens),
			duration(r.FirstToken), duration(&r.Duration), cmp.Or(strings.Join(workers, ", "), dash))
	}
}
