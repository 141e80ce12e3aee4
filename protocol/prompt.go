package protocol

import (
	"slices"

	"flotilla/protocol/jsonedit"
)

// Prompts returns the prompts in the `prompt` field of a completion request,
// which holds a text, an array of token ids, or a list of either.
func Prompts(field jsonedit.Value) []jsonedit.Value {
	if first := field.First(); first.IsString() || first.IsArray() {
		return slices.Collect(field.Elements())
	}
	return []jsonedit.Value{field}
}
