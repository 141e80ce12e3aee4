package engine

import (
	"time"

	"flotilla/internal/metrics"
	"flotilla/internal/protocol/jsonedit"
)

// llamaTimingsField is the request field that asks for `timings` on every chunk.
// Send also puts it in a non-streamed reply, for TakeFigures to find.
const llamaTimingsField = "timings_per_token"

// TakeFigures converts `timings`, and leaves them to a client that asked for them.
//
// The server tells neither its queue time nor its verify steps. The steps could be
// rebuilt from running timings, but not the most drafts that a step may have,
// which is the length of the histogram.
func (l *llamaCpp) TakeFigures(reply *jsonedit.Object, report *metrics.Report) {
	timings := reply.Get("timings")
	if timings == "" {
		return
	}
	if reply.Get("prompt_progress").IsSet() {
		reply.Delete("timings") // they may be the previous request's
		return
	}
	// Only a client's asking puts timings on a chunk before the last. A source
	// without figures remembers that.
	timing := &report.Timing
	if !reply.Get("usage").IsSet() && !reply.Get("choices").First().Get("finish_reason").IsSet() {
		*timing = metrics.Timing{Source: metrics.SourceEngine}
		return
	}
	if asked := timing.Source != "" && timing.Decode == nil || reply.Get(llamaTimingsField).Bool(); !asked {
		reply.Delete("timings")
	}
	reply.Delete(llamaTimingsField)

	*timing = metrics.Timing{
		Source:  metrics.SourceEngine,
		Prefill: duration(timings.Get("prompt_ms"), time.Millisecond),
		Decode:  duration(timings.Get("predicted_ms"), time.Millisecond),
	}
	if count(timings.Get("predicted_n")) == 1 {
		timing.Decode = new(time.Duration) // the server says 0.001, to divide by it
	}
	if drafted := count(timings.Get("draft_n")); drafted > 0 {
		report.Speculation = &metrics.Speculation{Drafted: drafted, Accepted: count(timings.Get("draft_n_accepted"))}
	}
}
