package resume

import (
	"fmt"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/worker/engine"
	"flotilla/internal/worker/limit"
)

// UnsafeError says why continuing an answer could corrupt it.
type UnsafeError struct{ Reason string }

func (e *UnsafeError) Error() string { return e.Reason }

func unsafe(format string, args ...any) error { return &UnsafeError{fmt.Sprintf(format, args...)} }

func hindered(setting string) error {
	return unsafe("it is generated with `%s`, which a new request cannot pick up in mid-answer", setting)
}

var errTokensTwice = unsafe("tokens that were sent would be sent again")

// HasSeveral reports whether a request has more than one sequence. Only the router can split it into ones that resume.
func HasSeveral(dialect protocol.Dialect, body *jsonedit.Object) bool {
	n, _ := body.Get("n").Int()
	return n > 1 || protocol.CountPrompts(dialect, body) > 1
}

// promptObstacle names a setting of OpenAI's API, or of the engine, that keeps a longer prompt from continuing the answer.
func (p *planner) promptObstacle(unsent string) string {
	body, dialect := p.request.Body, p.request.Dialect
	if field := engine.FirstOn(body, "echo", "suffix"); field != "" {
		return field
	}
	// A grammar begins after the reasoning. Where it does not, the finished answer fails its check.
	grammarBegan := len(p.state.text) > 0 || len(p.state.context) == 0
	switch {
	case engine.HasFormat(body) && (grammarBegan || p.next.demands.Schema == ""):
		return "response_format"
	case engine.ForcesCall(body) && (grammarBegan || !p.next.demands.needsCall):
		return "tool_choice"
	case dialect == protocol.DialectCompletion && body.Get("logprobs").IsSet():
		return "logprobs" // its text offsets would start again
	}
	return p.engine.Stateful(dialect, body, p.state.words()+unsent)
}

// seesTokens reports whether the client gets something for each token, beside the text.
func seesTokens(request limit.Request) bool {
	return request.Body.Get("return_token_ids").Bool() || engine.WantsLogprobs(request.Dialect, request.Body)
}
