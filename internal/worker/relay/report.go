package relay

import (
	"time"

	"flotilla/internal/metrics"
)

// tokenTimes is when a stream's output reached the worker. Both are zero until some has.
type tokenTimes struct {
	first, last time.Time
}

// mark notes that output has just arrived.
func (t *tokenTimes) mark() {
	if t.last = time.Now(); t.first.IsZero() {
		t.first = t.last
	}
}

// completeReport adds what the worker knows to the engine's figures.
func (c *Call) completeReport(report *metrics.Report, seen tokenTimes, ended time.Time) {
	// Each sequence of a batch on the native route has figures of its own.
	if batch := report.Sequences > 1 && !c.Route.Dialect.Chunked(); c.answer != nil && !batch {
		figures := c.answer.Figures()
		report.Timing, report.Speculation = figures.Timing, figures.Speculation
	}
	if report.Usage != nil && report.Sequences == 1 {
		report.MaxTokens = c.admitted(c.body).MaxTokens(report.Usage.Prompt)
	}
	timing := &report.Timing
	if timing.Source == "" && !seen.first.IsZero() {
		timing.Source = metrics.SourceWorker
		timing.Prefill = new(seen.first.Sub(c.sent))
		if c.trial != nil {
			*timing.Prefill += c.trial.took
		}
		timing.Decode = new(seen.last.Sub(seen.first))
		if report.Usage != nil && report.Usage.Completion == 1 {
			*timing.Decode = 0 // the finish may come in a chunk of its own
		}
	}
	// The first token came no later than we saw it, and no later than the
	// engine's decode time before the end. The earlier bound is the closer one.
	firstToken := seen.first
	if timing.Source == metrics.SourceEngine && timing.Decode != nil {
		if bound := ended.Add(-*timing.Decode); firstToken.IsZero() || bound.Before(firstToken) {
			firstToken = bound
		}
	}
	if !firstToken.IsZero() {
		timing.FirstToken = new(max(0, firstToken.Sub(c.Received)))
	}
}
