package history

import (
	"slices"
	"time"
)

// Request is a finished request. Its times in milliseconds run from its arrival.
type Request struct {
	// Number counts this router's requests as they finish. Clients choose ids, which may repeat.
	Number           int      `json:"number"`
	ID               string   `json:"id"`
	Arrival          Time     `json:"arrival_time"`
	Route            string   `json:"route"`
	Model            string   `json:"model,omitempty"`
	KeyName          string   `json:"key_name,omitempty"`
	WeightsVersion   string   `json:"weights_version,omitempty"`
	Outcome          string   `json:"outcome"`
	Status           int      `json:"status"`
	Reason           string   `json:"reason,omitempty"`
	Attempts         int      `json:"attempts"`
	Resumed          bool     `json:"resumed"`
	PromptTokens     *int     `json:"prompt_tokens"`
	CompletionTokens *int     `json:"completion_tokens"`
	FirstToken       *float64 `json:"first_token_ms"`
	Duration         float64  `json:"duration_ms"`
	Calls            []Call   `json:"calls"`
	CallsOmitted     int      `json:"calls_omitted,omitempty"`
}

// Call is one attempt on one worker.
type Call struct {
	Worker     string   `json:"worker"`
	Start      float64  `json:"start_ms"`
	Scheduled  *float64 `json:"scheduled_ms"`
	FirstToken *float64 `json:"first_token_ms"`
	End        float64  `json:"end_ms"`
	Finished   bool     `json:"finished"`
	Prefill    *Prefill `json:"prefill,omitempty"`
}

// Requests returns the last requests, and the last that were retried or went wrong, newest first.
func (r *Recorder) Requests() []Request {
	records := make([]request, 0, 2*keptRequests)
	r.mu.Lock()
	records = append(append(records, r.requests.kept()...), r.troubled.kept()...)
	r.mu.Unlock()

	requests := make([]Request, len(records))
	for i := range records {
		requests[i] = records[i].shown()
	}
	slices.SortFunc(requests, func(a, b Request) int { return b.Number - a.Number })
	return slices.CompactFunc(requests, func(a, b Request) bool { return a.Number == b.Number })
}

func (r *request) shown() Request {
	shown := Request{
		Number: r.number, ID: r.id, Arrival: TimeOf(r.arrival), Route: r.route, Model: r.model, KeyName: r.key, WeightsVersion: r.version,
		Outcome: r.outcome, Status: r.status, Reason: r.reason, Attempts: r.attempts, Resumed: r.resumed,
		FirstToken: millisIfKnown(r.firstToken), Duration: millis(r.duration),
		Calls: make([]Call, min(r.callCount, keptCalls)), CallsOmitted: max(r.callCount-keptCalls, 0),
	}
	if r.promptTokens != unknown {
		shown.PromptTokens, shown.CompletionTokens = new(r.promptTokens), new(r.outputTokens)
	}
	for i, c := range r.calls[:len(shown.Calls)] {
		shown.Calls[i] = Call{
			Worker: c.worker, Start: millis(c.start), Scheduled: millisIfKnown(c.scheduled),
			FirstToken: millisIfKnown(c.firstToken), End: millis(c.end), Finished: c.finished, Prefill: c.prefill.shown(),
		}
	}
	return shown
}

func millisIfKnown(d time.Duration) *float64 {
	if d == unknown {
		return nil
	}
	return new(millis(d))
}
