package worker

import (
	"context"
	"errors"
	"net/http"
	"sync"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/apierror"
	"flotilla/internal/worker/engine"
	"flotilla/internal/worker/relay"
	"flotilla/internal/worker/weights"
)

// runOnWeights runs a call on the weights that it names, if it names any. If they change
// meanwhile, the router hears of it before any further event.
func (w *worker) runOnWeights(ctx context.Context, call *relay.Call, run func(context.Context) *protocol.End) *protocol.End {
	if call.Request.Weights == nil {
		return run(ctx)
	}
	retired, err := w.weights.Hold(ctx, call.Request)
	// Holding may have taken a while.
	if end := w.turnBack(call.Route); end != nil {
		return end
	}
	switch {
	case errors.Is(err, weights.ErrUnmeasurable):
		// Any status but 503 keeps the router from asking again.
		return protocol.EndWith(protocol.OutcomeDeclined, apierror.New(http.StatusConflict, "The worker cannot serve the request: %v.", err))
	case err != nil:
		return relay.Decline(err.Error())
	}
	ctx, cut := context.WithCancelCause(ctx)
	defer cut(nil)
	var sending sync.Mutex
	send := call.Send
	tell := sync.OnceFunc(func() {
		if call.Partner != nil {
			engine.TellOfNewWeights(call.Adapter)
		}
		sending.Lock()
		defer sending.Unlock()
		_ = send(protocol.KindNewWeights, nil) // if it fails, so will the next event
		// The other parts of its request may be running on the weights that this one was thought to have.
		if cause := context.Cause(retired); call.Request.Part != nil && errors.Is(cause, weights.ErrChangedUnannounced) {
			cut(cause)
		}
	})
	tellOfChange := func() {
		if retired.Err() != nil {
			tell()
		}
	}
	call.Send = func(kind protocol.Kind, message []byte) error {
		tellOfChange()
		sending.Lock()
		defer sending.Unlock()
		return send(kind, message)
	}
	stop := context.AfterFunc(retired, tell)
	end := run(ctx)
	stop()
	if tellOfChange(); errors.Is(context.Cause(ctx), weights.ErrChangedUnannounced) {
		return relay.Decline(weights.ErrChangedUnannounced.Error())
	}
	return end
}
