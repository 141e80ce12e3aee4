package engine

import (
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
}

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
