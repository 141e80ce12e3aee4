package resume

import (
	"fmt"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/worker/engine"
)

// UnsafeError says why continuing an answer could corrupt it.
type UnsafeError struct{ Reason string }

func (e *UnsafeError) Error() string { return e.Reason }

func unsafe(format string, args ...any) error { return &UnsafeError{fmt.Sprintf(format, args...)} }

func hindered(setting string) error {
	return unsafe("it is generated with `%s`, which a new request cannot pick up in mid-answer", setting)
}

// Obstacle names a setting that keeps a request's answer from being continued after the
// given output, or returns "". It knows those of OpenAI's API, and asks the engine for its own.
func Obstacle(resumer engine.Resumer, dialect protocol.Dialect, body *jsonedit.Object, output string) string {
	if field := engine.FirstOn(body, "echo", "suffix"); field != "" {
		return field
	}
	_, prompts := protocol.Prompts(dialect, body)
	n, _ := body.Get("n").Int()
	format, toolChoice := body.Get("response_format").Get("type").Text(), body.Get("tool_choice")
	switch {
	case n > 1 || len(prompts) > 1:
		return "n"
	case format != "" && format != "text":
		return "response_format"
	case toolChoice.IsObject() || toolChoice.Text() == "required":
		return "tool_choice"
	case dialect == protocol.DialectCompletion && body.Get("logprobs").IsSet():
		return "logprobs" // its text offsets would start again
	}
	return resumer.Stateful(dialect, body, output)
}
