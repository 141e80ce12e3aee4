package protocol

import (
	"slices"

	"flotilla/internal/protocol/jsonedit"
)

var promptFields = map[Dialect][]string{
	DialectCompletion:     {"prompt"},
	DialectVLLMGenerate:   {"token_ids"},
	DialectSGLangGenerate: {"input_ids", "text"},
}

// Prompts returns the bare prompts of a request, each a text or an array of
// token ids, and the field that holds them. A conversation has none.
func Prompts(dialect Dialect, body *jsonedit.Object) (field string, prompts []jsonedit.Value) {
	switch field, value := promptField(dialect, body); {
	case field == "":
		return "", nil
	case isList(value):
		return field, slices.Collect(value.Elements())
	default:
		return field, []jsonedit.Value{value}
	}
}

// CountPrompts returns how many Prompts would, without taking memory for them.
func CountPrompts(dialect Dialect, body *jsonedit.Object) int {
	switch field, value := promptField(dialect, body); {
	case field == "":
		return 0
	case isList(value):
		return value.Len()
	}
	return 1
}

func promptField(dialect Dialect, body *jsonedit.Object) (string, jsonedit.Value) {
	for _, field := range promptFields[dialect] {
		if value := body.Get(field); value.IsSet() {
			return field, value
		}
	}
	return "", ""
}

func isList(prompt jsonedit.Value) bool {
	first := prompt.First()
	return first.IsString() || first.IsArray()
}
