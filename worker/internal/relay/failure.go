package relay

import (
	"bytes"
	"errors"
	"net"
	"net/http"

	"flotilla/protocol"
	"flotilla/protocol/apierror"
	"flotilla/protocol/jsonedit"
	"flotilla/worker/internal/engine"
)

// Decline ends a call that the engine never got.
func Decline(reason string) *protocol.End {
	return protocol.EndWith(protocol.OutcomeDeclined, apierror.New(http.StatusServiceUnavailable, "The worker cannot serve now: %s.", reason))
}

func badReply(format string, args ...any) *protocol.End {
	return protocol.EndWith(protocol.OutcomeFailed, apierror.New(http.StatusBadGateway, "The engine failed: "+format+".", args...))
}

func unfinished() *protocol.End { return badReply("its stream ended before the answer was finished") }

// engineLost ends a call whose connection to the engine failed.
func engineLost(err error) *protocol.End {
	switch {
	case engine.IsUnreachable(err):
		return Decline("its engine does not accept connections")
	case errors.Is(err, engine.ErrKeyRefused):
		return Decline(err.Error())
	}
	// Clients have no use for the fleet's addresses.
	if op, ok := errors.AsType[*net.OpError](err); ok {
		err = op.Err
	}
	return badReply("%v", err)
}

// engineError classifies an engine's error reply. A 4xx passes unchanged, and
// anything else is given OpenAI's shape if it lacks it.
func engineError(end *protocol.End) *protocol.End {
	if end.Status/100 == 4 {
		end.Outcome = protocol.OutcomeRefused
		return end
	}
	if end.Status/100 != 5 {
		return badReply("it answered with status %d", end.Status)
	}
	if !jsonedit.Value(end.Body).Get("error").IsObject() {
		return protocol.EndWith(protocol.OutcomeFailed, apierror.New(end.Status, "The engine failed: %.500s", bytes.TrimSpace(end.Body)))
	}
	end.Outcome = protocol.OutcomeFailed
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
