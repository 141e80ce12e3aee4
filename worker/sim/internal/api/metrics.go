package api

import (
	"encoding/json"
	"time"

	"flotilla/worker/sim/internal/engine"
)

// figure is a value that may be unknown: null in a body, absent from a stream.
type figure[T any] struct {
	value *T
	omit  bool
}

func (f figure[T]) IsZero() bool                 { return f.value == nil && f.omit }
func (f figure[T]) MarshalJSON() ([]byte, error) { return json.Marshal(f.value) }

type requestMetrics struct {
	FirstToken  figure[float64]     `json:"time_to_first_token_ms,omitzero"`
	Generation  figure[float64]     `json:"generation_time_ms,omitzero"`
	Queue       figure[float64]     `json:"queue_time_ms,omitzero"`
	MeanITL     figure[float64]     `json:"mean_itl_ms,omitzero"`
	Rate        figure[float64]     `json:"tokens_per_second,omitzero"`
	Speculation figure[specMetrics] `json:"speculative_decoding,omitzero"`
}

type specMetrics struct {
	MeanLength      float64       `json:"mean_acceptance_length"`
	Rate            float64       `json:"draft_acceptance_rate"`
	Histogram       []int         `json:"acceptance_histogram"`
	Steps           int           `json:"num_spec_steps"`
	Accepted        int           `json:"num_accepted_draft_tokens"`
	Drafted         int           `json:"num_draft_tokens"`
	Drafts          int           `json:"num_spec_tokens"`
	PerStepAccepted figure[[]int] `json:"per_step_accepted,omitzero"`
	PerStepDrafted  figure[[]int] `json:"per_step_drafted,omitzero"`
}

// metrics returns the per-request figures, which only a reply with one choice has.
func (t *tally) metrics() figure[requestMetrics] {
	f, result := t.frontend, t.results[0]
	// vLLM's core reports speculation when it ends a sequence, and a stop string is found outside it.
	speculated := f.Speculation.Drafts > 0 && result.Stop == ""
	if f.Rust || len(t.Requests) > 1 || !f.Timing && !speculated {
		return figure[requestMetrics]{omit: f.Rust || t.Stream}
	}
	unknown := figure[float64]{omit: t.Stream}
	m := requestMetrics{unknown, unknown, unknown, unknown, unknown, figure[specMetrics]{omit: t.Stream}}
	if f.Timing {
		m.setTiming(result, t.generated[0])
	}
	if speculated {
		m.Speculation.value = f.Speculation.summarize(result, t.Stream)
	}
	return figure[requestMetrics]{value: &m}
}

func (m *requestMetrics) setTiming(r *engine.Result, tokens int) {
	m.Queue.value = milliseconds(r.Queued, r.Scheduled)
	m.FirstToken.value = milliseconds(r.Scheduled, r.FirstToken)
	m.Generation.value = milliseconds(r.FirstToken, r.LastToken)
	if tokens > 1 {
		m.MeanITL.value = new(*m.Generation.value / float64(tokens-1))
	}
	if total := valueOr(milliseconds(r.Scheduled, r.LastToken), 0); total > 0 {
		m.Rate.value = new(float64(tokens) / total * 1000)
	}
}

func milliseconds(from, to time.Time) *float64 {
	if from.IsZero() || to.IsZero() {
		return nil
	}
	return new(float64(to.Sub(from)) / float64(time.Millisecond))
}

func (s Speculation) summarize(r *engine.Result, stream bool) *specMetrics {
	m := &specMetrics{MeanLength: 1, Histogram: make([]int, s.Drafts+1), Steps: len(r.Accepted), Drafts: s.Drafts}
	m.PerStepAccepted.omit, m.PerStepDrafted.omit = stream, stream
	if m.Steps == 0 {
		return m
	}
	for i, accepted := range r.Accepted {
		m.Histogram[accepted]++
		m.Accepted += accepted
		m.Drafted += r.Drafted[i]
	}
	m.MeanLength += float64(m.Accepted) / float64(m.Steps)
	m.Rate = float64(m.Accepted) / float64(m.Drafted)
	if s.Detailed {
		m.PerStepAccepted.value, m.PerStepDrafted.value = &r.Accepted, &r.Drafted
	}
	return m
}
