package plain

import (
	"regexp"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/worker/engine"
)

// statefulName matches the names that servers give to penalties, grammars and other settings with a
// memory. How this server applies them is not known.
var statefulName = regexp.MustCompile(`penalty|repetition|repeat|^dry_mult|mirostat$|bad_words|grammar|guided_|structur|schema|regex|ebnf|processor|beam|^prompt_(logprobs|embeds)`)

// factors are the penalties that multiply, and so are off at 1.
var factors = regexp.MustCompile(`^(repetition|repeat|length)_penalty$`)

func (*adapter) Stateful(_ protocol.Dialect, request *jsonedit.Object, _ string) string {
	for name, value := range request.Value().Members() {
		if number, _ := value.Float(); statefulName.MatchString(name) && engine.IsOn(value) && (number != 1 || !factors.MatchString(name)) {
			return name
		}
	}
	return ""
}

func (*adapter) SetPromptIDs(protocol.Dialect, *jsonedit.Object, jsonedit.Value) error {
	return engine.ErrTakesNoIDs
}
