package worker

import (
	"bytes"
	"context"
	"time"

	"flotilla/protocol"
	"flotilla/protocol/link"
	"flotilla/worker/internal/notify"
	"flotilla/worker/internal/relay"
)

// serve handles a stream according to its first message.
func (w *worker) serve(ctx context.Context, stream *link.Stream) {
	kind, data, err := stream.Receive()
	if err != nil {
		return
	}
	switch kind {
	case protocol.KindWatch:
		w.serveWatch(ctx, stream)
	case protocol.KindRequest:
		var request protocol.Request
		if _, err := request.UnmarshalMsg(data); err != nil {
			w.log.Warn("dropped a malformed request", "error", err)
			return
		}
		w.serveCall(ctx, stream, &request)
	}
}

// serveWatch keeps a router up to date. Changes that come faster than the router
// reads them are merged.
func (w *worker) serveWatch(ctx context.Context, stream *link.Stream) {
	changed := notify.NewSignal()
	defer w.prober.Watch(changed)()
	defer w.ledger.Watch(stream.PeerID(), changed)()
	sent := map[protocol.Kind][]byte{}
	update := func(kind protocol.Kind, message protocol.Message) error {
		data := protocol.Encode(message)
		if bytes.Equal(data, sent[kind]) {
			return nil
		}
		sent[kind] = data
		return stream.Send(kind, data)
	}
	for draining := w.draining; ; {
		load := w.ledger.LoadFor(stream.PeerID())
		if update(protocol.KindLoad, &load) != nil || update(protocol.KindStatus, w.status()) != nil {
			return
		}
		select {
		case <-ctx.Done():
			return
		case <-draining:
			draining = nil
		case <-changed:
		}
	}
}

func (w *worker) status() *protocol.Status {
	seen := w.prober.Engine()
	status := &protocol.Status{State: seen.State, Reason: seen.Reason, Models: seen.Catalog.Models, MaxModelLen: seen.Catalog.MaxModelLen}
	if seen.Adapter != nil {
		status.Engine, status.EngineVersion = seen.Adapter.Traits().Name, seen.Adapter.Traits().Version
	}
	select {
	case <-w.draining:
		status.State, status.Reason = protocol.StateDraining, ""
	default:
	}
	return status
}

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

	route, known := protocol.FindRoute(request.Path)
	seen := w.prober.Engine()
	switch {
	case !known:
		finish(relay.Decline("it does not know this route"))
		return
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

	prefilled := false
	call := relay.Call{
		Request: request, Route: route, Received: received,
		Client: w.client, Adapter: seen.Adapter, EngineLimit: seen.Catalog.MaxModelLen,
		Send: func(kind protocol.Kind, event []byte) error {
			if kind == protocol.KindTokens {
				w.prober.Progress()
				if !prefilled {
					prefilled = true
					entry.Prefilled()
				}
			}
			return stream.Send(kind, event)
		},
	}
	end := call.Run(ctx, body)
	switch {
	case ctx.Err() != nil:
		return // the client has left, which says nothing about the engine
	case end.Report != nil:
		w.prober.Progress()
	case end.Outcome == protocol.OutcomeFailed, end.Outcome == protocol.OutcomeDeclined:
		w.prober.Suspect()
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
