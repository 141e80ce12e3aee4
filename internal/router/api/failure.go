package api

import (
	"bytes"
	"cmp"
	"encoding/json"
	"net/http"
	"slices"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/apierror"
	"flotilla/internal/protocol/jsonedit"
)

// failure is an end that was not served. Its body may be ours, or anything that an engine said.
type failure struct{ *protocol.End }

// object returns the body in the shape that makes the official SDKs raise it from a
// stream. With no status to go by, they look for an `error` that is not empty.
func (f failure) object() jsonedit.Value {
	text := bytes.TrimSpace(f.Body)
	var reply jsonedit.Value
	if json.Valid(text) {
		reply = jsonedit.Value(text)
	}
	if cause := reply.Get("error"); cause.Get("message").Text() != "" {
		if cause.Get("code") == jsonedit.Null { // nothing else would tell a refusal from a failure
			return reply.With("error", cause.With("code", jsonedit.Int(f.Status)))
		}
		return reply
	}
	message := cmp.Or(reply.Get("error").Text(), reply.Get("message").Text(), reply.Get("detail").Text(), string(text), http.StatusText(f.Status))
	return jsonedit.Value(apierror.New(f.Status, "%.2000s", message).About(reply.Get("param").Text()).Body())
}

func (f failure) message() string { return f.object().Get("error").Get("message").Text() }

func (f failure) promptTooLong() (tokens, limit int, tooLong bool) {
	return apierror.ReadPromptTooLong(f.message())
}

// writeFailure gives an error with its status.
func writeFailure(w http.ResponseWriter, v voice, f failure) {
	if body := v.refusal(f); body != nil {
		others := slices.DeleteFunc(slices.Clone(f.Headers), func(h protocol.Header) bool { return http.CanonicalHeaderKey(h.Name) == "Content-Type" })
		writeWhole(w, f.Status, append(others, protocol.JSONHeaders()...), body)
	} else {
		writeWhole(w, f.Status, f.Headers, f.Body)
	}
}

func writeError(w http.ResponseWriter, v voice, err *apierror.Error) {
	writeFailure(w, v, failure{protocol.EndWith(protocol.OutcomeRefused, err)})
}
