package worker

import (
	"bytes"
	"context"
	"net/http"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/apierror"
	"flotilla/internal/protocol/link"
)

// steer relays the control call that follows on the stream.
func (w *worker) steer(ctx context.Context, stream *link.Stream) *protocol.End {
	var order protocol.Control
	var body []byte
	data, err := receive(stream, protocol.KindControl)
	if err == nil {
		err = protocol.Decode(data, &order)
	}
	if err == nil {
		body, err = receive(stream, protocol.KindBody)
	}
	result := &protocol.ControlResult{Outcome: protocol.ControlFailed, Error: "the worker could not read the call"}
	if err == nil {
		if order.Action == protocol.ActionFlushCache {
			w.weights.Settle(ctx) // an engine refuses it while a request runs, even one of ours
		}
		// The call may outlast the stream, whose memory the body is in.
		if result = w.control.Do(ctx, order, bytes.Clone(body)); result == nil {
			result = &protocol.ControlResult{Outcome: protocol.ControlFailed, Error: "the worker has stopped waiting for its engine"}
		}
		// The caller's next request is to be routed in the light of the new weights.
		w.weights.Settle(ctx)
		result.Revision += w.weights.Report().Revision
	}
	return &protocol.End{Outcome: protocol.OutcomeServed, Status: http.StatusOK, Body: protocol.Encode(result)}
}

// turnBack returns the end of a call that has to wait in its router for a pause to end,
// or nil. The call is tracked by now, so a pause either stops it here or waits for it.
func (w *worker) turnBack(route protocol.Route) *protocol.End {
	if w.control.State().Pause() == "" || !route.RunsModel() {
		return nil
	}
	return protocol.EndWith(protocol.OutcomeFull, apierror.New(http.StatusServiceUnavailable, "The worker's engine is paused."))
}

// withControl adds what a router needs in order to steer the engine.
func (w *worker) withControl(status *protocol.Status) *protocol.Status {
	state := w.control.State()
	status.EngineID, status.EngineURL, status.Paused = w.engineID, w.engineURL, state.Pause()
	status.Revision += state.Revision
	return status
}
