package worker

import (
	"context"
	"net/http"
	"time"

	"flotilla/protocol"
	"flotilla/protocol/link"
	"flotilla/worker/internal/relay"
)

func (w *worker) serveCall(ctx context.Context, stream *link.Stream, request *protocol.Request) {
	finish := func(end *protocol.End) {
		_ = stream.Send(protocol.KindEnd, end.Encode()) // it fails only if nobody waits for it
	}
	received := time.Now()
	entry := w.ledger.Admit(stream.PeerID(), request.Work)
	if entry == nil {
		finish(relay.Decline("it is draining"))
		return
	}
	defer entry.Release()

	route, _, known := protocol.FindRoute(request.Path)
	if !known {
		route = protocol.Route{Method: request.Method, Path: request.Path, Unlisted: true}
	}
	seen := w.prober.Engine()
	switch {
	case seen.State != protocol.StateReady:
		finish(relay.Decline("its engine is not ready"))
		return
	case seen.Catalog.MaxModelLen < request.Limit:
		finish(relay.Decline("its engine's limit has fallen"))
		return
	}
	body, err := receiveBody(stream)
	if err != nil {
		return
	}

	tracked, watch := w.track(ctx, route, body)
	defer watch.Done()

	prefilled := false
	call := relay.Call{
		Request: request, Route: route, Received: received,
		Worker: w.name, Adapter: seen.Adapter, EngineLimit: seen.Catalog.MaxModelLen,
		Send: func(kind protocol.Kind, event []byte) error {
			if kind == protocol.KindTokens {
				watch.Output()
				if !prefilled {
					prefilled = true
					entry.Prefilled()
				}
			}
			watch.Blocked()
			defer watch.Unblocked()
			return stream.Send(kind, event)
		},
	}
	end := explainCut(tracked, call.Run(tracked, body))
	watch.Blocked() // the end may have to wait for the client too
	switch {
	case ctx.Err() != nil:
		return // the client has left, which says nothing about the engine
	case end.Report != nil:
		watch.Output()
	case end.Outcome == protocol.OutcomeFailed, end.Outcome == protocol.OutcomeDeclined:
		w.prober.Suspect()
	}
	if !known && (end.Status == http.StatusNotFound || end.Status == http.StatusMethodNotAllowed) {
		end.Outcome = protocol.OutcomeDeclined // another engine may have the route
	}
	finish(end)
}

func receiveBody(stream *link.Stream) ([]byte, error) {
	for {
		kind, data, err := stream.Receive()
		if err != nil || kind == protocol.KindBody {
			return data, err
		}
	}
}
