package history

import (
	"math"

	"flotilla/internal/metrics"
)

// memory is what each call leaves of the sums before it, so that a rate is that
// of about the last hundred.
const memory = 0.99

// Tally is what a worker has done for this router.
type Tally struct {
	Served int `json:"served"`
	// CacheHitRate is the share of prompt tokens that were cached.
	CacheHitRate *float64 `json:"cache_hit_rate"`
	// DraftAcceptanceRate is the share of draft tokens that were accepted.
	DraftAcceptanceRate *float64 `json:"draft_acceptance_rate"`
}

// Tally returns that of the worker with this name.
func (r *Recorder) Tally(worker string) Tally {
	var t tally
	r.mu.Lock()
	if known := r.tallies[worker]; known != nil {
		t = *known
	}
	r.mu.Unlock()
	return Tally{Served: t.served, CacheHitRate: t.cached.rate(), DraftAcceptanceRate: t.accepted.rate()}
}

type tally struct {
	served           int
	cached, accepted share
}

// add counts a call that served, whose report may be nil.
func (t *tally) add(call *metrics.Call) {
	report := call.Report
	if t.served++; report == nil {
		return
	}
	// The hits in a prompt that was transferred are those of the other worker.
	if !call.Transferred() {
		t.addHits(report.Usage)
	}
	if speculation := report.Speculation; speculation != nil {
		t.accepted.add(speculation.Accepted, speculation.Drafted)
	}
}

func (t *tally) addHits(usage *metrics.Usage) {
	if usage != nil && usage.Cached != nil {
		t.cached.add(*usage.Cached, usage.Prompt)
	}
}

type share struct{ part, whole float64 }

func (s *share) add(part, whole int) {
	if whole > 0 {
		s.part, s.whole = s.part*memory+float64(max(0, min(part, whole))), s.whole*memory+float64(whole)
	}
}

func (s share) rate() *float64 {
	if s.whole == 0 {
		return nil
	}
	return new(rounded(s.part / s.whole))
}

// rounded keeps a figure's JSON short.
func rounded(value float64) float64 { return math.Round(value*1000) / 1000 }
