// Package apierror builds the errors that clients see, in the shape that
// OpenAI and vLLM share.
package apierror

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
)

// Error is a refusal or failure with a message that is fit for the client.
type Error struct {
	Status  int
	Message string
	Param   string // the request field at fault, if there is one
	Reason  Reason
}

// Reason sorts refusals for counting.
type Reason string

// The reasons.
const (
	ReasonBadRequest    Reason = "bad_request"
	ReasonTooLarge      Reason = "too_large"
	ReasonTooSlow       Reason = "too_slow"
	ReasonUnauthorized  Reason = "unauthorized"
	ReasonMemoryFull    Reason = "memory_full"
	ReasonPromptTooLong Reason = "prompt_too_long"
	ReasonUnknownModel  Reason = "unknown_model"
	ReasonNotFound      Reason = "not_found"
	ReasonNoWorker      Reason = "no_worker"
	ReasonQueueFull     Reason = "queue_full"
	ReasonQueueTimeout  Reason = "queue_timeout"
	ReasonQuarantined   Reason = "quarantined"
	ReasonShuttingDown  Reason = "shutting_down"
)

var reasons = []Reason{
	ReasonBadRequest, ReasonTooLarge, ReasonTooSlow, ReasonUnauthorized, ReasonMemoryFull, ReasonPromptTooLong, ReasonUnknownModel,
	ReasonNotFound, ReasonNoWorker, ReasonQueueFull, ReasonQueueTimeout, ReasonQuarantined, ReasonShuttingDown,
}

// Label returns a reason that came over the wire as one of a fixed set. A refusal
// without a reason of ours is the engine's.
func Label(reason string) string {
	if slices.Contains(reasons, Reason(reason)) {
		return reason
	}
	return "engine"
}

// New returns an error with a formatted message.
func New(status int, format string, args ...any) *Error {
	return &Error{Status: status, Reason: ReasonBadRequest, Message: fmt.Sprintf(format, args...)}
}

// PromptTooLong is the refusal of a prompt that leaves no room under the limit.
// It names no token count, because not every engine tells the count and the
// refusal has to be the same from every worker.
func PromptTooLong(limit int) *Error {
	return New(http.StatusBadRequest,
		"This model's maximum context length is %d tokens. However, your prompt contains at least %[1]d input tokens, "+
			"which leaves no room for output. Please shorten the prompt.", limit).About("input_tokens").Because(ReasonPromptTooLong)
}

// About names the request field at fault.
func (e *Error) About(param string) *Error {
	e.Param = param
	return e
}

// Because gives the reason, where it is not a bad request.
func (e *Error) Because(reason Reason) *Error {
	e.Reason = reason
	return e
}

func (e *Error) Error() string { return e.Message }

// Body returns the error as a JSON reply body.
func (e *Error) Body() []byte {
	var body struct {
		Error struct {
			Message string  `json:"message"`
			Type    string  `json:"type"`
			Param   *string `json:"param"`
			Code    int     `json:"code"`
		} `json:"error"`
	}
	body.Error.Message, body.Error.Code = e.Message, e.Status
	// vLLM names its types after the status: BadRequestError, NotFoundError.
	body.Error.Type = strings.TrimSuffix(strings.ReplaceAll(http.StatusText(e.Status), " ", ""), "Error") + "Error"
	if e.Param != "" {
		body.Error.Param = &e.Param
	}
	text, _ := json.Marshal(body) // strings and numbers always encode
	return text
}
