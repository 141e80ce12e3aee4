package worker

import (
	"context"
	"errors"
	"net/http"

	"github.com/tidwall/gjson"

	"flotilla/protocol"
	"flotilla/protocol/apierror"
	"flotilla/worker/internal/probe"
)

// track watches a call for a stall. The context also ends at the drain's deadline.
func (w *worker) track(ctx context.Context, route protocol.Route, body []byte) (context.Context, *probe.Call) {
	return w.prober.Track(ctx, route.Dialect.Generates() && gjson.GetBytes(body, "stream").Bool())
}

// explainCut replaces the end of a tracked call that the worker itself cut short.
func explainCut(ctx context.Context, end *protocol.End) *protocol.End {
	cause := context.Cause(ctx)
	if end.Outcome == protocol.OutcomeServed || !errors.Is(cause, probe.ErrStalled) && !errors.Is(cause, errDrained) {
		return end
	}
	return protocol.EndWith(protocol.OutcomeFailed, apierror.New(http.StatusServiceUnavailable, "The request was cut off: %v.", cause))
}
