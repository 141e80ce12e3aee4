package relay

import (
	"bytes"
	"context"
	"errors"
	"net"
	"net/http"
	"time"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/apierror"
	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/worker/engine"
	"flotilla/internal/worker/limit"
	"flotilla/internal/worker/resume"
)

// shutdownNotice is how long an engine that aborts its requests on SIGTERM may still look healthy.
const shutdownNotice = 500 * time.Millisecond

// Decline ends a call that the engine never got.
func Decline(reason string) *protocol.End {
	return protocol.EndWith(protocol.OutcomeDeclined, apierror.New(http.StatusServiceUnavailable, "The worker cannot serve now: %s.", reason))
}

func badReply(format string, args ...any) *protocol.End {
	return protocol.EndWith(protocol.OutcomeFailed, apierror.New(http.StatusBadGateway, "The engine failed: "+format+".", args...))
}

func unfinished() *protocol.End { return badReply("its stream ended before the answer was finished") }

// checkFinish returns an error for a finish reason that stands for a failure. An
// abort is one if the engine is going down; otherwise an operator asked for it.
func (c *Call) checkFinish(ctx context.Context, reason string) error {
	switch {
	case reason == "error":
		return errors.New("it ended the answer with an error")
	case reason != "abort":
		return nil
	}
	if engine.WhyDown(ctx, c.Adapter) == nil {
		select {
		case <-ctx.Done():
		case <-time.After(shutdownNotice):
		}
		if engine.WhyDown(ctx, c.Adapter) == nil {
			return nil
		}
	}
	return errors.New("it aborted the answer as it went down")
}

// failure ends a call that could not go on.
func (c *Call) failure(err error) *protocol.End {
	if overflow, ok := errors.AsType[*limit.Overflow](err); ok {
		return c.handBack(overflow.Length)
	}
	switch _, unsafe := errors.AsType[*resume.UnsafeError](err); {
	case unsafe, errors.Is(err, resume.ErrWrongWay):
		return c.cannotContinue(err.Error())
	case errors.Is(err, engine.ErrUnpaired):
		return protocol.EndWith(protocol.OutcomeUnpaired, apierror.New(http.StatusServiceUnavailable, "The request could not be split: %v.", err))
	case errors.Is(err, engine.ErrUnsafe):
		return Decline("its engine may give wrong answers")
	case engine.Shortage(err) != "":
		return protocol.EndWith(protocol.OutcomeFull, apierror.New(http.StatusServiceUnavailable, "The worker has run out of %s.", engine.Shortage(err)))
	case engine.IsUnreachable(err):
		return Decline("its engine does not accept connections")
	}
	// Clients have no use for the fleet's addresses.
	if op, ok := errors.AsType[*net.OpError](err); ok {
		err = op.Err
	}
	return badReply("%v", err)
}

func refusedBy(refusal *engine.StatusError) *protocol.End {
	return engineError(&protocol.End{Status: refusal.Status, Headers: refusal.Headers, Body: refusal.Body})
}

// engineError classifies an engine's error reply. A 4xx passes unchanged, and
// anything else is given OpenAI's shape if it lacks it.
func engineError(end *protocol.End) *protocol.End {
	switch class := end.Status / 100; {
	case class != 4 && class != 5:
		return badReply("it answered with status %d", end.Status)
	case end.Status == http.StatusTooManyRequests, end.Status == http.StatusServiceUnavailable:
		end.Outcome = protocol.OutcomeBusy
	case class == 4, end.Status == http.StatusNotImplemented: // as for a route that its model cannot serve
		end.Outcome = protocol.OutcomeRefused
	default:
		end.Outcome = protocol.OutcomeFailed
	}
	if end.Status/100 == 5 && !jsonedit.Value(end.Body).Get("error").IsObject() {
		return protocol.EndWith(end.Outcome, apierror.New(end.Status, "The engine failed: %.500s", bytes.TrimSpace(end.Body)))
	}
	return end
}

// errorEvent ends a call whose stream held an error, with the status that the
// engine would have given it before the stream began.
func errorEvent(event *jsonedit.Object) *protocol.End {
	status, ok := event.Get("error").Get("code").Int()
	if !ok || status < 400 || status > 599 {
		status = http.StatusInternalServerError
	}
	return engineError(&protocol.End{Status: status, Headers: protocol.JSONHeaders(), Body: event.Append(nil)})
}
