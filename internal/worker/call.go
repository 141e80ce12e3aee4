package worker

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"net/http"
	"time"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/apierror"
	"flotilla/internal/protocol/link"
	"flotilla/internal/protocol/spans"
	"flotilla/internal/worker/ledger"
	"flotilla/internal/worker/probe"
	"flotilla/internal/worker/relay"
)

func (w *worker) serveCall(ctx context.Context, stream *link.Stream, request *protocol.Request) {
	seen := w.followEngine()
	route := routeOf(seen, request)
	w.salts.note(stream.PeerID(), request)
	ctx, span := spans.Start(ctx, w.config.Tracer, spans.Call{Route: route, Request: request})
	call := &relay.Call{Request: request, Route: route, Received: time.Now(), Worker: w.name, Router: stream.PeerID(), Cache: w.cache, WatchAborts: w.control.WatchAborts}
	var end *protocol.End
	// It is on the roster from before its admission until after its end, so a drain misses nothing.
	held := w.roster.add(stream.PeerID(), request, route)
	if route.Unlisted && protocol.IsControlRoute(controlRoutesOf(seen), request.Path) {
		end = protocol.EndWith(protocol.OutcomeRefused, apierror.New(http.StatusForbidden,
			"%.200s controls the engine, so no client may call it. Call it on the engine's own port.", request.Path))
	} else if route.Dialect == protocol.DialectStoredResponse && seen.State == protocol.StateReady {
		// Fetching or cancelling is no new work, so it passes a cordon, a drain and a full engine.
		call.Adapter = seen.Adapter
		end = w.run(ctx, stream, call, held, nil)
	} else if entry, err := w.ledger.Admit(stream.PeerID(), request.Work); errors.Is(err, ledger.ErrFull) {
		end = protocol.EndWith(protocol.OutcomeFull, apierror.New(http.StatusServiceUnavailable, "The worker has no room: %v.", err))
	} else if err != nil {
		end = relay.Decline("it is draining")
	} else {
		if end = w.decline(seen, request); end == nil {
			call.Adapter, call.EngineLimit, call.StatedLimit = w.control.Forgiving(seen.Adapter), seen.Catalog.MaxModelLen, w.config.MaxModelLen
			end = w.run(ctx, stream, call, held, entry)
		}
		if end != nil && end.Outcome == protocol.OutcomeServed {
			entry.Prefilled() // its only token may have come with its end
		}
		entry.Release()
	}
	spans.Finish(span, spanResult(seen, cmp.Or(held.ticket, end)))
	w.roster.remove(held, w.conclude(ctx, stream, held, end))
}

// decline returns the end of a request that the worker cannot take now, or nil.
func (w *worker) decline(seen *probe.Engine, request *protocol.Request) *protocol.End {
	switch {
	case w.phase.Load() != inService:
		return relay.Decline("it is draining")
	case w.cordoned.Load():
		return relay.Decline("it is cordoned")
	case seen.State != protocol.StateReady:
		return relay.Decline("its engine is not ready")
	case seen.Catalog.MaxModelLen < request.Limit && !request.Resumes && request.Larger == "": // a cut answer may still fit
		return relay.Decline("its engine's limit has fallen")
	}
	return nil
}

// run relays the call. It returns nil if the client has left. entry is nil for a call that generates nothing.
func (w *worker) run(ctx context.Context, stream *link.Stream, call *relay.Call, held *heldCall, entry *ledger.Entry) *protocol.End {
	body, err := receive(stream, protocol.KindBody)
	request := call.Request
	isLeg := entry != nil && (request.Partner != nil || request.PrefillOnly)
	if request.Resumes || isLeg {
		body = bytes.Clone(body) // the next message may reuse its memory
	}
	if err == nil && request.Resumes && !request.PrefillOnly {
		if call.Deltas, err = receive(stream, protocol.KindResume); isLeg {
			call.Deltas = bytes.Clone(call.Deltas)
		}
	}
	if err != nil {
		return nil
	}
	tracked, watch := w.prober.Track(ctx, call.Route.Dialect, body, call.Route.Dialect.Generates() && call.Request.Work.Streamed)
	defer watch.Done()
	if end := w.turnBack(call.Route); end != nil {
		return end
	}
	release, refusal := w.wish.Admit(call.Request.Model)
	if refusal != "" {
		return relay.Decline(refusal)
	}
	defer release()
	tracked, cut := context.WithCancelCause(tracked)
	defer cut(nil)
	w.roster.setRunning(held, &engineCall{body: body, resumer: call.Adapter, cut: cut})
	defer w.roster.setRunning(held, nil)
	send, serve := stream.Send, call.Run
	var paired *partner
	if isLeg && request.PrefillOnly {
		serve = w.prefill(stream, call, held, func() {
			watch.SetAway(true)
			entry.Release()
		})
	} else if isLeg {
		paired = w.pair(stream, call, held, watch, entry)
		send = paired.send
	}
	prefilled := false
	call.OnOutput = func() {
		if watch.Output(); !prefilled {
			prefilled = true
			call.Prefilled() // first, so that a report of the ledger's change has the prompt too
			if entry != nil {
				entry.Prefilled()
			}
		}
	}
	call.Send = func(kind protocol.Kind, message []byte) error {
		if !held.maySend(kind, message) {
			return errDrained
		}
		watch.Blocked()
		defer watch.Unblocked()
		return send(kind, message)
	}
	end := explainCut(tracked, held, w.runOnWeights(tracked, call, func(ctx context.Context) *protocol.End { return serve(ctx, body) }))
	if paired != nil {
		paired.finish(end)
	}
	switch {
	case ctx.Err() != nil:
		return nil // which says nothing about the engine
	case end.Report != nil:
		watch.Output()
	case end.Outcome == protocol.OutcomeFailed, end.Outcome == protocol.OutcomeCrashed, end.Outcome == protocol.OutcomeDeclined:
		w.prober.Suspect()
	case end.Status == http.StatusNotFound && call.Route.Dialect != protocol.DialectStoredResponse && w.wish.Lost(call.Request.Model):
		return relay.Decline("its engine has lost the adapter")
	case call.Route.Unlisted && (end.Status == http.StatusNotFound || end.Status == http.StatusMethodNotAllowed):
		end.Outcome = protocol.OutcomeDeclined // another engine may have the route
	}
	return end
}

// explainCut replaces the end of a call that the worker itself cut short.
func explainCut(tracked context.Context, held *heldCall, end *protocol.End) *protocol.End {
	cause, outcome := context.Cause(tracked), protocol.OutcomeCrashed
	switch {
	case held.standing.Load() == handedOver: // even if it has finished, since its last events may have been kept back
		cause, outcome = errDrained, protocol.OutcomeHandedOver
	case end.Outcome == protocol.OutcomeServed, !errors.Is(cause, probe.ErrStalled):
		return end
	}
	return protocol.EndWith(outcome, apierror.New(http.StatusServiceUnavailable, "The request was cut off: %v.", cause))
}

// receive returns the next message of a kind, skipping those of a later release.
func receive(stream *link.Stream, want protocol.Kind) ([]byte, error) {
	for {
		kind, data, err := stream.Receive()
		if err != nil || kind == want {
			return data, err
		}
	}
}

func spanResult(seen *probe.Engine, end *protocol.End) spans.Result {
	result := spans.Result{Outcome: "cancelled", Status: spans.StatusClientLeft}
	if len(seen.Catalog.Models) > 0 {
		result.Model = seen.Catalog.Models[0].ID
	}
	if end != nil {
		result.Outcome, result.Status = string(end.Outcome), end.Status
		if report := end.Report; report != nil {
			result.FinishReason, result.Usage, result.Queue, result.FirstToken = report.FinishReason, report.Usage, report.Timing.Queue, report.Timing.FirstToken
		}
	}
	return result
}
