package resume

import (
	"fmt"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/jsonedit"
)

// UnsafeError says why continuing an answer could corrupt it.
type UnsafeError struct{ Reason string }

func (e *UnsafeError) Error() string { return e.Reason }

func unsafe(format string, args ...any) error { return &UnsafeError{fmt.Sprintf(format, args...)} }

// statefulFields give an engine state that a new request cannot be put in: a
// grammar's position, a count of its own, or output that repeats the prompt.
var statefulFields = []string{
	"structured_outputs", "guided_json", "guided_regex", "guided_choice", "guided_grammar", "structural_tag",
	"grammar", "json_schema", "regex", "ebnf", "logits_processors", "custom_logit_processor", "thinking_token_budget",
	"echo", "prompt_logprobs", "prompt_embeds", "suffix", "kv_transfer_params", "use_beam_search",
}

// Obstacle names the field of a request that keeps its answer from being
// continued, or returns "".
func Obstacle(dialect protocol.Dialect, body *jsonedit.Object) string {
	for _, field := range statefulFields {
		if value := body.Get(field); !value.IsEmpty() && value != jsonedit.False && value != "{}" {
			return field
		}
	}
	_, prompts := protocol.Prompts(dialect, body)
	n, _ := body.Get("n").Int()
	format, toolChoice := body.Get("response_format").Get("type").Text(), body.Get("tool_choice")
	switch {
	case n > 1 || len(prompts) > 1:
		return "n"
	case body.Get("include_reasoning").IsSet() && !body.Get("include_reasoning").Bool():
		return "include_reasoning" // the engine then hides both the reasoning and the ids
	case format != "" && format != "text":
		return "response_format"
	case toolChoice.IsObject() || toolChoice.Text() == "required":
		return "tool_choice"
	case dialect == protocol.DialectCompletion && body.Get("logprobs").IsSet():
		return "logprobs" // its text offsets would start again
	}
	return ""
}
