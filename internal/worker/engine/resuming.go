package engine

import (
	"context"
	"errors"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/jsonedit"
)

// Resumer knows what it takes for an engine to go on with a chat or completion that was cut.
type Resumer interface {
	// SetPromptIDs makes an array of token ids the request's prompt. An error leaves the
	// request as it was, and tells a client why the engine would not take them.
	SetPromptIDs(dialect protocol.Dialect, request *jsonedit.Object, ids jsonedit.Value) error
	// Stateful names a setting that is on, by the request or by the engine's default, and that would
	// work otherwise if the output so far were part of the prompt: a grammar's position, say, or a
	// penalty that counts only what was generated. It returns "" if there is none.
	Stateful(dialect protocol.Dialect, request *jsonedit.Object, output string) string
	// HiddenDefault is Stateful for a default that shows only in what the engine generates. It
	// may run the model, so it is asked only when an answer is about to be continued.
	HiddenDefault(ctx context.Context, dialect protocol.Dialect, request *jsonedit.Object) (string, error)
}

// NoHiddenDefaults is embedded by an adapter that has no such default to look for.
type NoHiddenDefaults struct{}

// HiddenDefault finds none.
func (NoHiddenDefaults) HiddenDefault(context.Context, protocol.Dialect, *jsonedit.Object) (string, error) {
	return "", nil
}

// ErrDefaultsUnknown is returned by HiddenDefault where the engine's answers do not tell.
var ErrDefaultsUnknown = errors.New("the engine does not show whether it applies a penalty by default")

// ErrTakesNoIDs is returned by SetPromptIDs where the engine has no way to take them.
var ErrTakesNoIDs = errors.New("the engine takes no token ids on this route")

// FirstOn returns the first of the fields that the request gives a value other than 0, false or an empty one.
func FirstOn(request *jsonedit.Object, fields ...string) string {
	for _, field := range fields {
		if IsOn(request.Get(field)) {
			return field
		}
	}
	return ""
}

// IsOn reports whether a value is set to anything but 0, false or an empty one.
func IsOn(value jsonedit.Value) bool {
	if number, isNumber := value.Float(); isNumber {
		return number != 0
	}
	return !value.IsEmpty() && value != jsonedit.False && value != "{}"
}

// HasFormat reports whether a request's response_format holds the answer to a grammar.
func HasFormat(request *jsonedit.Object) bool {
	format := request.Get("response_format").Get("type").Text()
	return format != "" && format != "text"
}

// ForcesCall reports whether a chat's tool_choice leaves the model no way around a call.
func ForcesCall(request *jsonedit.Object) bool {
	choice := request.Get("tool_choice")
	return choice.IsObject() || choice.Text() == "required"
}

// HasMedia reports whether a chat has a part that is not text.
func HasMedia(request *jsonedit.Object) bool {
	for message := range request.Get("messages").Elements() {
		for part := range message.Get("content").Elements() {
			if kind := part.Get("type").Text(); part.IsObject() && !part.Get("text").IsSet() && kind != "refusal" && kind != "thinking" {
				return true
			}
		}
	}
	return false
}

// GrammarOf names the field of OpenAI's API that gives a request a grammar, or returns "".
func GrammarOf(request *jsonedit.Object) string {
	switch {
	case HasFormat(request):
		return "response_format"
	case ForcesCall(request):
		return "tool_choice"
	case request.Get("tool_choice").Text() == "none":
		return ""
	}
	for tool := range request.Get("tools").Elements() {
		if tool.Get("function").Get("strict").Bool() {
			return "strict"
		}
	}
	return ""
}

// WantsLogprobs reports whether a chat or completion asks for log probabilities. In a completion 0 does too.
func WantsLogprobs(dialect protocol.Dialect, request *jsonedit.Object) bool {
	logprobs := request.Get("logprobs")
	return logprobs.Bool() || dialect == protocol.DialectCompletion && logprobs.IsSet()
}
