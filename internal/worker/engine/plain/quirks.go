package plain

import (
	"errors"
	"net/http"
	"regexp"
	"strings"

	"flotilla/internal/protocol/apierror"
	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/worker/engine"
)

// overLength matches how Text Generation Inference, with a 422, refuses a prompt or a budget over its limit.
var overLength = regexp.MustCompile("`inputs` (tokens \\+ `max_new_tokens` must be|must have less than \\d+ tokens)")

// restated returns an error in the terms of OpenAI's API, or nil if it is in them already.
// Text Generation Inference also says 424, a client's fault, when its model has failed.
func restated(status int, message string) *apierror.Error {
	switch {
	case status == http.StatusUnprocessableEntity && overLength.MatchString(message):
		return apierror.New(http.StatusBadRequest, "The request is over the model's context length. %s", message)
	case status == http.StatusFailedDependency:
		return apierror.New(http.StatusInternalServerError, "The engine failed: %s", message)
	}
	return nil
}

func restateRefusal(err error) error {
	if refusal, answered := errors.AsType[*engine.StatusError](err); answered {
		if better := restated(refusal.Status, jsonedit.Value(refusal.Body).Get("error").Text()); better != nil {
			return engine.Refusal(better)
		}
	}
	return err
}

// call gives the errors that come under a 200 their status.
type call struct{ engine.Call }

func (c call) Next() (*engine.Event, error) {
	event, err := c.Call.Next()
	if err != nil || event.JSON == nil {
		return event, err
	}
	cause := event.JSON.Get("error")
	if status, told := cause.Get("http_status_code").Int(); told {
		// Inside a stream, only the message is sure to tell a failure from a refusal.
		if status == http.StatusUnprocessableEntity && strings.HasPrefix(cause.Get("message").Text(), "Request failed during generation") {
			status = http.StatusFailedDependency
		}
		cause = cause.With("code", jsonedit.Int(status))
		if better := restated(status, cause.Get("message").Text()); better != nil {
			cause = jsonedit.Value(better.Body()).Get("error")
		}
		event.JSON.Set("error", cause)
	} else if cause.IsString() && !c.Head().Streamed {
		// LM Studio answers so where it lacks the route.
		return nil, errors.New(cause.Text())
	}
	return event, nil
}
