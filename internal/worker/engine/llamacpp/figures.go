package llamacpp

import (
	"time"

	"flotilla/internal/metrics"
	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/worker/engine"
)

// readFigures converts `timings`.
//
// The server tells neither its queue time nor its verify steps. The steps could be
// rebuilt from running timings, but not the most drafts that a step may have,
// which is the length of the histogram.
func readFigures(timings jsonedit.Value) engine.Figures {
	figures := engine.Figures{Timing: metrics.Timing{
		Source:  metrics.SourceEngine,
		Prefill: engine.Duration(timings.Get("prompt_ms"), time.Millisecond),
		Decode:  engine.Duration(timings.Get("predicted_ms"), time.Millisecond),
	}}
	if engine.Count(timings.Get("predicted_n")) == 1 {
		figures.Timing.Decode = new(time.Duration) // the server says 0.001, to divide by it
	}
	if drafted := engine.Count(timings.Get("draft_n")); drafted > 0 {
		figures.Speculation = &metrics.Speculation{Drafted: drafted, Accepted: engine.Count(timings.Get("draft_n_accepted"))}
	}
	return figures
}
