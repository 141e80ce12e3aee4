package dispatch

import (
	"context"
	"errors"
	"net/http"
	"time"

	"flotilla/internal/metrics"
	"flotilla/internal/protocol"
	"flotilla/internal/protocol/apierror"
	"flotilla/internal/protocol/link"
	"flotilla/internal/router/balance"
	"flotilla/internal/router/fleet"
)

// watch is what the router saw of one attempt.
type watch struct {
	engine     metrics.Engine
	dispatched time.Time
	resumes    bool
	first      time.Time // of its first output
}

// attempt runs the part on one worker and releases the lease. An error means
// that the client has left.
func (p *part) attempt(ctx context.Context, worker *fleet.Worker, lease *balance.Lease) (*protocol.End, error) {
	seen := &watch{engine: metrics.Engine{Model: worker.BaseModel(), Worker: worker.Name}, dispatched: time.Now(), resumes: p.progress.relayed}
	p.Collector.Direct(&p.progress.flow, seen.engine)
	p.reweighted = false
	end, err := p.call(ctx, worker, lease, seen)
	if err == nil && end.Outcome == protocol.OutcomeCrashed {
		p.quarantine.accuse(&p.digest, seen.dispatched)
	}
	p.Queue.Release(func() {
		p.running--
		lease.Release(end)
		if p.tried != nil {
			if p.retrying[worker.StartID]--; p.retrying[worker.StartID] == 0 {
				delete(p.retrying, worker.StartID)
			}
		}
		p.relayed = p.relayed || p.progress.relayed
		if p.progress.relayed && p.weights == nil {
			p.weights = p.request.Weights
		}
	})
	// A waiting part has had its chance at the worker by now, so the job does not seem to stand still in between.
	p.activity.end(end != nil && end.Outcome == protocol.OutcomeServed)
	p.record(worker, end, seen)
	if err != nil {
		return nil, err
	}
	// The end of a whole answer follows at once, and goes out with what is buffered.
	if p.request.Part != nil || end.Outcome != protocol.OutcomeServed {
		err = p.sink.Event(nil, false)
	}
	return end, err
}

// call returns a nil end with its error.
func (p *part) call(ctx context.Context, worker *fleet.Worker, lease *balance.Lease, seen *watch) (*protocol.End, error) {
	absent := p.checkWorker(ctx, worker)
	if err := ctx.Err(); err != nil {
		return nil, err
	} else if absent != nil {
		return absent, nil
	}
	stream, err := worker.Conn.Open()
	if err != nil {
		return notLinked(worker, err), nil
	}
	// Closing the stream is what cancels the engine's work.
	defer stream.Close()
	defer context.AfterFunc(ctx, stream.Close)()
	p.sink.Dispatched(worker.Name)

	request := p.request
	request.Work, request.Resumes = lease.Work, seen.resumes
	// If a send fails, Receive tells why: the worker may have answered early.
	_ = stream.Send(protocol.KindRequest, protocol.Encode(&request))
	_ = stream.Send(protocol.KindBody, p.body)
	if request.Resumes {
		_ = stream.Send(protocol.KindResume, p.progress.state)
	}
	end, err := p.relay(stream, worker, lease, seen)
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	return end, err
}

// checkWorker returns the end of a call that is not worth making, or nil.
//
// When a machine dies, its links and engines close over some milliseconds. A request
// that has already met one of them would be blamed for each further one, so it goes
// only to a worker that has just answered.
func (p *part) checkWorker(ctx context.Context, worker *fleet.Worker) *protocol.End {
	if p.failures == 0 && !p.quarantine.suspects(&p.digest) {
		return nil
	}
	switch end, err := worker.Ask(ctx, fleet.Message{Kind: protocol.KindCommand, Data: []byte(protocol.CommandCheck)}); {
	case err != nil:
		return notLinked(worker, err)
	case end.Outcome == protocol.OutcomeDeclined:
		return end
	}
	return nil
}

func notLinked(worker *fleet.Worker, cause error) *protocol.End {
	return protocol.EndWith(protocol.OutcomeDeclined, apierror.New(http.StatusServiceUnavailable, "Worker %s is not linked: %v.", worker.Name, cause))
}

// relay passes the worker's events to the sink until the end. Its error is the sink's.
func (p *part) relay(stream *link.Stream, worker *fleet.Worker, lease *balance.Lease, seen *watch) (*protocol.End, error) {
	lost := func(outcome protocol.Outcome, cause error) (*protocol.End, error) {
		return protocol.EndWith(outcome, apierror.New(http.StatusBadGateway, "Worker %s was lost before the answer was finished: %v.", worker.Name, cause)), nil
	}
	reserved := 0 // for the message in hand
	stream.Reserve = func(bytes int) error {
		if refusal := p.job.Hold.GrowReply(bytes); refusal != nil {
			return refusal
		}
		reserved += bytes
		return nil
	}
	defer func() { p.job.Hold.Shrink(reserved) }()
	if sink, eager := p.sink.(EagerSink); eager {
		stream.Express = func(kind protocol.Kind, message []byte) bool {
			event, err := protocol.DecodeEvent(message)
			// The first output frees room in the queue, which takes a while.
			if kind != protocol.KindTokens || err != nil || seen.first.IsZero() || !sink.TryEvent(event.Data) {
				return false
			}
			p.noteOutput(lease, seen)
			p.noteEvent(event)
			p.job.Position.Advance(&event.Progress)
			return true
		}
	}
	for {
		p.job.Hold.Shrink(reserved)
		reserved = 0
		kind, message, err := stream.Receive()
		if refusal, noRoom := errors.AsType[*apierror.Error](err); noRoom {
			return protocol.EndWith(protocol.OutcomeRefused, refusal), nil
		}
		// Silence on either side is the network's doing or the machine's, not the request's.
		if errors.Is(err, link.ErrSilent) || errors.Is(err, link.ErrGoodbye) || errors.Is(err, link.ErrSecret) {
			// A link that was past saving when the call was made says nothing about the call.
			// After a partition or a freeze many are, and trying each would spend the whole budget.
			if seen.first.IsZero() && time.Since(seen.dispatched) < link.MaxSilence {
				return notLinked(worker, err), nil
			}
			return lost(protocol.OutcomeFailed, err)
		}
		if err != nil {
			return lost(protocol.OutcomeCrashed, err)
		}
		var event protocol.Event
		switch kind {
		case protocol.KindEnd:
			var end *protocol.End
			if end, err = protocol.DecodeEnd(message); err == nil {
				reserved -= min(reserved, len(message)) // the reply is kept until the client has it
				return end, nil
			}
		case protocol.KindAccepted:
			p.accepted()
		case protocol.KindNewWeights:
			p.reweighted = true
		case protocol.KindTokens:
			p.noteOutput(lease, seen)
			fallthrough
		case protocol.KindEvent:
			event, err = protocol.DecodeEvent(message)
			if p.noteEvent(event); len(event.Data) > 0 {
				p.enginesEvent = nil
			}
		}
		if err != nil {
			return lost(protocol.OutcomeFailed, err)
		}
		if err := p.sink.Event(event.Data, stream.Buffered()); err != nil {
			return nil, err
		}
		p.job.Position.Advance(&event.Progress)
	}
}
