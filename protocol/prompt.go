package protocol

import (
	"slices"

	"flotilla/protocol/jsonedit"
)

var promptFields = map[Dialect][]string{
	DialectCompletion:     {"prompt"},
	DialectVLLMGenerate:   {"token_ids"},
	DialectSGLangGenerate: {"input_ids", "text"},
}

// Prompts returns the bare prompts of a request, each a text or an array of
// token ids, and the field that holds them. A conversation has none.
func Prompts(dialect Dialect, body *jsonedit.Object) (field string, prompts []jsonedit.Value) {
	for _, field := range promptFields[dialect] {
		value := body.Get(field)
		if first := value.First(); first.IsString() || first.IsArray() {
			return field, slices.Collect(value.Elements())
		}
		if value.IsSet() {
			return field, []jsonedit.Value{value}
		}
	}
	return "", nil
}
