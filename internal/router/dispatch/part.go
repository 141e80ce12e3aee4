package dispatch

import (
	"cmp"
	"context"
	"net/http"
	"time"

	"flotilla/internal/metrics"
	"flotilla/internal/protocol"
	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/protocol/prefix"
	"flotilla/internal/router/balance"
	"flotilla/internal/router/fleet"
	"flotilla/internal/router/prompt"
)

// coolOff is how long a part keeps off a worker that could not take it, by when
// the fleet's view shows whether the worker is still there.
const coolOff = 250 * time.Millisecond

// part is one engine request of a job, through all its attempts.
type part struct {
	*run
	request  protocol.Request
	body     []byte
	demand   balance.Demand
	sink     Sink
	accepted func() // is told when an engine has accepted the part

	wait     waiting
	progress progress
	// reweighted says that the engine's weights changed during the last attempt.
	reweighted bool
	failures   int
	tried      map[string]time.Time // by start id: until when to keep off it, or zero for good
	unsafeOn   []*fleet.Worker      // those that could not continue it
	// enginesEvent is the end in which an engine failed the stream in its own words, until another goes on with it.
	enginesEvent *protocol.End
	calls        []metrics.Call
	engine       metrics.Engine // that of the last call
}

// demandOf hashes the whole prompt.
func (r *run) demandOf(fields *jsonedit.Object) balance.Demand {
	return prompt.Demand(prefix.Scope(r.job.Model, r.job.Request.CacheSalt), r.job.Session, r.job.Route.Dialect, fields)
}

func (r *run) newPart(body []byte, demand balance.Demand, sink Sink) *part {
	p := &part{run: r, request: r.job.Request, body: body, demand: demand, sink: sink, accepted: func() {}}
	p.request.Model = r.job.Model
	p.request.Resumable = r.ResumeStreams && r.job.mayResume()
	p.progress.resumable = p.request.Resumable
	return p
}

// serve returns the part's end. An error means that the client has left.
func (p *part) serve(ctx context.Context) (*protocol.End, error) {
	defer p.dropResumeState()
	end, err := p.attemptUntilEnd(ctx)
	if err != nil || end.Outcome != protocol.OutcomeServed {
		p.Collector.ObserveUnfinished(&p.progress.flow, p.engine)
		end = cmp.Or(p.enginesEvent, end)
	}
	return end, err
}

func (p *part) attemptUntilEnd(ctx context.Context) (*protocol.End, error) {
	var last *protocol.End
	if p.wait.since = p.admitted; p.wait.standing == sibling {
		p.wait.since = time.Now()
	}
	for asked := p.admitted; ; asked = time.Now() {
		worker, lease, refusal := p.claimWorker(ctx, last)
		if worker == nil {
			return refusal, ctx.Err()
		}
		p.wait.total += time.Since(asked)
		end, err := p.attempt(ctx, worker, lease)
		if err != nil {
			return nil, err
		}
		if end.Outcome != protocol.OutcomeServed && end.Event != "" {
			p.enginesEvent = end
		}
		// Being turned back by workers is part of the wait, and ends with it.
		if end.Outcome != protocol.OutcomeFull && end.Outcome != protocol.OutcomeDeclined {
			p.wait.since = time.Now()
		} else if p.tried != nil && !p.mayWaitOn() {
			return end, nil
		}
		if end.Outcome == protocol.OutcomeFull {
			continue // no engine saw it, and the balancer now knows that the worker is full
		}
		if !p.shouldRetry(worker, end) {
			return p.finalEnd(end), nil
		}
		if p.reweighted && p.progress.relayed {
			return p.finalEnd(notContinued("its engine's weights changed while it ran")), nil
		}
		if last == nil || end.Outcome != protocol.OutcomeDeclined || last.Outcome == protocol.OutcomeDeclined {
			last = end
		}
	}
}

// finalEnd keeps a client from sending a request again that has spent its crashes.
func (p *part) finalEnd(end *protocol.End) *protocol.End {
	if end.Outcome != protocol.OutcomeServed && p.quarantine.holds(&p.digest) {
		return quarantined()
	}
	return end
}

// shouldRetry books an attempt's outcome against the budgets, and decides whether
// another is made.
func (p *part) shouldRetry(worker *fleet.Worker, end *protocol.End) bool {
	until := time.Now().Add(coolOff)
	switch end.Outcome {
	case protocol.OutcomeServed, protocol.OutcomeRefused:
		return false
	case protocol.OutcomeHandedOver:
	case protocol.OutcomeDeclined:
		if end.Status != http.StatusServiceUnavailable {
			until = time.Time{} // its engine lacks the route, or cannot show its weights
		}
	case protocol.OutcomeUnsafe:
		// It spends no attempt, since another kind of worker may have a better method.
		p.unsafeOn, until = append(p.unsafeOn, worker), time.Time{}
	case protocol.OutcomeCrashed:
		p.failures++
	default:
		if p.failures++; p.isEnginesAnswer(end) {
			until = time.Time{}
		}
	}
	if p.tried == nil {
		p.tried = map[string]time.Time{}
	}
	p.tried[worker.StartID] = until
	return p.failures < p.MaxAttempts && p.progress.allowsRetry()
}

// isEnginesAnswer reports whether asking the same engine again is pointless. It is
// not after a broken connection, or to save an answer that has begun.
func (p *part) isEnginesAnswer(end *protocol.End) bool {
	return (end.Outcome == protocol.OutcomeFailed || end.Outcome == protocol.OutcomeBusy) && end.Status != http.StatusBadGateway && !p.progress.relayed
}

// record notes an attempt that an engine saw. Its end is nil if it was cancelled.
func (p *part) record(worker *fleet.Worker, end *protocol.End, seen *watch) {
	if end != nil {
		p.series.attempts.WithLabelValues(attemptLabel(end.Outcome)).Inc()
	}
	mayBeUnseen := end == nil || end.Outcome == protocol.OutcomeDeclined || end.Outcome == protocol.OutcomeFull || end.Outcome == protocol.OutcomeUnsafe
	if mayBeUnseen && seen.first.IsZero() {
		return
	}
	arrival := p.job.Arrival
	call := metrics.Call{Worker: worker.Name, WeightsVersion: worker.WeightsVersion, Waited: p.wait.total, Dispatched: seen.dispatched.Sub(arrival), Ended: time.Since(arrival)}
	if end != nil && end.Outcome == protocol.OutcomeServed {
		call.Report = end.Report
	} else if !seen.first.IsZero() {
		call.FirstOutput = new(seen.first.Sub(arrival))
	}
	p.calls = append(p.calls, call)
	p.engine = seen.engine
	if call.Report == nil {
		return
	}
	if seen.resumes {
		p.series.resumes.Inc()
	}
	var firstToken *time.Duration
	for i := 0; i < len(p.calls) && firstToken == nil; i++ {
		firstToken = p.calls[i].FirstToken()
	}
	p.Collector.Observe(metrics.Sequence{Engine: p.engine, Call: call, FirstToken: firstToken, Flow: p.progress.flow})
	p.progress.flow.Gaps = nil // they are counted, even if the client leaves before the part's end reaches it
}
