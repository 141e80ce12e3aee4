package protocol

import (
	"slices"

	"flotilla/internal/protocol/jsonedit"
)

var historyFields = map[Dialect]string{DialectChat: "messages", DialectMessages: "messages", DialectResponses: "input"}

// WithoutOldestMessage returns a copy of a conversation without its first message that has content
// and is neither a system message nor the last, or nil if there is none. An engine that
// makes room by dropping messages drops that one first.
func WithoutOldestMessage(dialect Dialect, body *jsonedit.Object) *jsonedit.Object {
	field, converses := historyFields[dialect]
	if !converses {
		return nil
	}
	messages := slices.Collect(body.Get(field).Elements())
	at := slices.IndexFunc(messages, func(message jsonedit.Value) bool {
		role := message.Get("role").Text()
		return role != "system" && role != "developer" && !message.Get("content").IsEmpty()
	})
	if at < 0 || at == len(messages)-1 {
		return nil
	}
	body = body.Clone()
	body.Set(field, jsonedit.Array(slices.Delete(messages, at, at+1)...))
	return body
}
