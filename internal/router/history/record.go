package history

import (
	"cmp"
	"time"

	"flotilla/internal/metrics"
	"flotilla/internal/protocol"
	"flotilla/internal/protocol/apierror"
	"flotilla/internal/router/dispatch"
)

const (
	// keptCalls is how many calls of one request are shown. A split one can have thousands.
	keptCalls = 8
	// unknown stands for nil in a record, which has no pointers so that it takes no allocation.
	unknown = -1
)

// request is the record of a finished request. Its times run from arrival.
type request struct {
	number                     int
	id, route, model           string
	key, version               string
	outcome, reason            string
	status, attempts           int
	resumed                    bool
	arrival                    time.Time
	firstToken, duration       time.Duration
	promptTokens, outputTokens int
	calls                      [keptCalls]call
	callCount                  int
}

type call struct {
	worker                            string
	start, scheduled, firstToken, end time.Duration
	finished                          bool
	prefill                           prefill
}

// Record notes a finished request, with the outcome and status that it is counted
// under. It does not allocate, and keeps nothing that points into a body or a report.
func (r *Recorder) Record(job *dispatch.Job, result *dispatch.Result, outcome string, status int) {
	calls := result.Stats.Calls
	served := result.End != nil && result.End.Outcome == protocol.OutcomeServed
	record := request{
		id: job.Request.ID, route: job.Route.Path, model: job.Model, outcome: outcome, status: status, attempts: result.Stats.Attempts,
		key: job.Request.Owner, arrival: job.Arrival, firstToken: unknown, duration: time.Since(job.Arrival),
		promptTokens: unknown, outputTokens: unknown, callCount: len(calls),
	}
	if end := result.End; end != nil && (end.Outcome == protocol.OutcomeRefused || end.Outcome == protocol.OutcomeDeclined) {
		record.reason = apierror.Label(end.Reason)
	}
	if usage := result.Use.Known(); usage != nil {
		record.promptTokens, record.outputTokens = cmp.Or(usage.Prompt, unknown), usage.Completion
	}
	for i := range calls {
		record.version = calls[i].WeightsVersion
		c := outline(&calls[i], finished(calls, i, served))
		if i < keptCalls {
			record.calls[i] = c
		}
		if c.firstToken != unknown && (record.firstToken == unknown || c.firstToken < record.firstToken) {
			record.firstToken = c.firstToken
		}
		record.resumed = record.resumed || served && job.Streamed && calls[i].FirstOutput != nil
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	record.number = r.requests.added + 1
	r.requests.add(record)
	if record.attempts > 1 || !served && result.End != nil {
		r.troubled.add(record)
	}
	r.count(&record, result, served && job.Route.Dialect.Generates())
	for i := range calls {
		c := &calls[i]
		if tally := r.tallies[c.Worker]; tally != nil && finished(calls, i, served) {
			tally.add(c)
		}
		if c.Split != nil {
			r.countSplit(c.Split)
		}
		if record.resumed && c.FirstOutput != nil {
			r.noteResume(c.Worker, TimeOf(job.Arrival.Add(c.Ended)))
		}
	}
}

// finished reports whether a call of a request served. On some routes none has a report.
func finished(calls []metrics.Call, i int, requestServed bool) bool {
	return calls[i].Report != nil || requestServed && i == len(calls)-1
}

// outline places a call's phases in order, whatever its engine claims.
func outline(c *metrics.Call, finished bool) call {
	o := call{worker: c.Worker, start: c.Dispatched, scheduled: unknown, firstToken: unknown, end: c.Ended, finished: finished}
	if c.Split != nil {
		o.prefill = outlinePrefill(c.Split)
	}
	first := c.FirstToken()
	if first == nil {
		return o
	}
	o.firstToken = max(o.start, min(*first, o.end))
	// A worker's prefill time includes the engine's queue, so it does not tell where that ended.
	if report := c.Report; report != nil && report.Timing.Source == metrics.SourceEngine && report.Timing.Prefill != nil {
		o.scheduled = max(o.start, min(o.firstToken-*report.Timing.Prefill, o.firstToken))
	}
	return o
}
