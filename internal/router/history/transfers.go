package history

import (
	"slices"
	"time"

	"flotilla/internal/metrics"
)

// keptTransferTimes is how many of the last transfers the percentiles are of.
const keptTransferTimes = 256

// Transfers is what has come of this router's splits between a prefill and a decode worker.
type Transfers struct {
	// Outcomes has a count for each of metrics.TransferOutcomes.
	Outcomes map[string]int `json:"outcomes"`
	Tokens   int            `json:"tokens"`
	P50      *float64       `json:"p50_ms"`
	P95      *float64       `json:"p95_ms"`
}

// Prefill is the leg of a call that another worker was to compute the prompt for.
type Prefill struct {
	Worker  string `json:"worker"`
	Outcome string `json:"outcome"`
	// Start and End are nil if that worker was never asked.
	Start     *float64 `json:"start_ms"`
	Scheduled *float64 `json:"scheduled_ms"`
	End       *float64 `json:"end_ms"`
	// Transfer is a duration.
	Transfer *float64 `json:"transfer_ms"`
}

type transfers struct {
	outcomes [len(metrics.TransferOutcomes)]int
	tokens   int
	times    ring[time.Duration]
}

// prefill is the record of a Prefill, and has no worker if there is none.
type prefill struct {
	worker, outcome             string
	start, scheduled, end, took time.Duration
}

// Transfers returns those since the router's start.
func (r *Recorder) Transfers() Transfers {
	r.mu.Lock()
	outcomes, tokens, times := r.transfers.outcomes, r.transfers.tokens, r.transfers.times.oldestFirst()
	r.mu.Unlock()
	slices.Sort(times)
	shown := Transfers{Outcomes: map[string]int{}, Tokens: tokens, P50: percentile(times, 50), P95: percentile(times, 95)}
	for i, outcome := range metrics.TransferOutcomes {
		shown.Outcomes[outcome] = outcomes[i]
	}
	return shown
}

// countSplit runs under the lock.
func (r *Recorder) countSplit(split *metrics.Split) {
	r.transfers.outcomes[slices.Index(metrics.TransferOutcomes[:], split.Label())]++
	if r.transfers.tokens += split.Tokens(); split.Transferred && split.Took != nil {
		r.transfers.times.add(*split.Took)
	}
	if tally := r.tallies[split.Worker]; tally != nil && split.Report != nil {
		tally.served++
		tally.addHits(split.Report.Usage)
	}
}

func outlinePrefill(split *metrics.Split) prefill {
	p := prefill{worker: split.Worker, outcome: split.Label(), start: unknown, scheduled: unknown, end: unknown, took: unknown}
	if split.Asked() {
		p.start, p.end = split.Dispatched, max(split.Dispatched, split.Ended)
		if scheduled := split.Scheduled(); scheduled != nil {
			p.scheduled = max(p.start, min(*scheduled, p.end))
		}
	}
	if split.Transferred && split.Took != nil {
		p.took = max(0, *split.Took)
	}
	return p
}

func (p prefill) shown() *Prefill {
	if p.worker == "" {
		return nil
	}
	return &Prefill{
		Worker: p.worker, Outcome: p.outcome,
		Start: millisIfKnown(p.start), Scheduled: millisIfKnown(p.scheduled), End: millisIfKnown(p.end), Transfer: millisIfKnown(p.took),
	}
}
