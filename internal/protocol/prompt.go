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

// Prompts returns the prompts of a request, and the field that holds them. A conversation has none.
// Most are a text or an array of token ids, but an engine may take other shapes.
func Prompts(dialect Dialect, body *jsonedit.Object) (field string, prompts []jsonedit.Value) {
	switch field, value := promptField(dialect, body); {
	case field == "":
		return "", nil
	case IsList(value):
		return field, slices.Collect(value.Elements())
	default:
		return field, []jsonedit.Value{value}
	}
}

// CountPrompts returns the most prompts that any engine may find, without taking memory for them.
func CountPrompts(dialect Dialect, body *jsonedit.Object) int {
	switch field, value := promptField(dialect, body); {
	case field == "":
		return 0
	case isWholePrompt(value.First()):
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

// IsList reports whether a value holds several prompts or inputs. An array with a
// token id among its elements is one, even if the others are texts.
func IsList(value jsonedit.Value) (isList bool) {
	for element := range value.Elements() {
		if isList = isWholePrompt(element); !isList {
			break
		}
	}
	return isList
}

func isWholePrompt(element jsonedit.Value) bool {
	return element.IsString() || element.IsArray() || element.IsObject()
}
