package sglang

import (
	"cmp"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/worker/engine"
)

// statefulFields give the engine a grammar's position, match or trim stops in
// ways of their own, take the place of the messages, or ask for a record of every token.
var statefulFields = []string{
	"json_schema", "regex", "ebnf", "custom_logit_processor", "custom_params",
	"stop_regex", "no_stop_trim", "input_ids", "session_params", "return_hidden_states", "return_routed_experts",
}

// Stateful leaves a repetition_penalty of the model's generation config to HiddenDefault.
func (*adapter) Stateful(_ protocol.Dialect, request *jsonedit.Object, _ string) string {
	return cmp.Or(penaltyOf(request), engine.FirstOn(request, statefulFields...))
}

// penaltyOf names a penalty that the request turns on. All count only what the request itself generates.
func penaltyOf(request *jsonedit.Object) string {
	if penalty, isSet := request.Get("repetition_penalty").Float(); isSet && penalty != 1 {
		return "repetition_penalty" // unlike vLLM's, it leaves out the prompt
	}
	return engine.FirstOn(request, "presence_penalty", "frequency_penalty")
}

func (*adapter) SetPromptIDs(dialect protocol.Dialect, request *jsonedit.Object, ids jsonedit.Value) error {
	if dialect != protocol.DialectCompletion {
		return engine.ErrTakesNoIDs
	}
	request.Set("prompt", ids)
	return nil
}
