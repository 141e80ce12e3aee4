package sglang

import (
	"flotilla/internal/protocol"
	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/worker/engine"
)

// statefulFields give the engine a grammar's position or a count of its output, match or trim stops in
// ways of their own, take the place of the messages, or ask for a record of every token.
var statefulFields = []string{
	"presence_penalty", "frequency_penalty", "json_schema", "regex", "ebnf", "custom_logit_processor", "custom_params",
	"stop_regex", "no_stop_trim", "input_ids", "session_params", "return_hidden_states", "return_routed_experts",
}

// Stateful leaves a repetition_penalty of the model's generation config to HiddenDefault.
func (*adapter) Stateful(_ protocol.Dialect, request *jsonedit.Object, _ string) string {
	if penalty, isSet := request.Get("repetition_penalty").Float(); isSet && penalty != 1 {
		return "repetition_penalty" // unlike vLLM's, it leaves out the prompt
	}
	return engine.FirstOn(request, statefulFields...)
}

func (*adapter) SetPromptIDs(dialect protocol.Dialect, request *jsonedit.Object, ids jsonedit.Value) error {
	if dialect != protocol.DialectCompletion {
		return engine.ErrTakesNoIDs
	}
	request.Set("prompt", ids)
	return nil
}
