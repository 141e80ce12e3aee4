// Package codec says how a dialect is served through chat, the only route on which engines tell
// enough to continue a cut answer. Each dialect has a package below this one.
package codec

import (
	"encoding/json"
	"errors"
	"io"
	"strings"

	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/worker/answer"
)

// Translator returns the chat request of which an engine makes the same prompt and the same sampling
// as of the given one. It leaves that as it is, and sets neither `stream` nor `stream_options`.
// An error names what does not translate exactly, and the request then takes the engine's own route.
type Translator func(request *jsonedit.Object) (*jsonedit.Object, error)

// Emit takes an event for the client. It keeps neither argument.
type Emit func(name string, data jsonedit.Value)

// Head is what is known of an answer before its first token.
type Head struct {
	// ID is unique to the answer, and no client can choose it. An encoder derives all the ids that it needs from it.
	ID      string
	Created int // in Unix seconds
	Model   string
	// Usage has the shape of chat's. It is empty if the engine has not counted the prompt yet.
	Usage jsonedit.Value
	// Summarizes is the engine.Traits.SummarizesReasoning of the engine that began the answer.
	Summarizes bool
}

// Ending is how an answer ended.
type Ending struct {
	// Finish and StopString are those of answer.Piece.
	Finish, StopString string
	// InCall says that no token came after the last call's last part. A parser may then have closed JSON that the model had not.
	InCall bool
	// Usage has the shape of chat's, and covers the whole answer.
	Usage jsonedit.Value
}

// ByModel reports whether the model itself ended the answer, rather than a budget, a stop string or an abort.
func (e Ending) ByModel() bool {
	return e.StopString == "" && (e.Finish == "stop" || e.Finish == "tool_calls")
}

// BreaksOff reports whether a call's arguments are the start of a JSON text, and not all of one. Some clients complete such
// a start without a word. Arguments that are wrong in another way they report to the model, which then mends them.
func BreaksOff(arguments string) bool {
	var value json.RawMessage
	return errors.Is(json.NewDecoder(strings.NewReader(arguments)).Decode(&value), io.ErrUnexpectedEOF)
}

// Encoder writes one answer as the events of a dialect.
//
// Its events depend on the client's request and on the calls made to it, and on nothing else: no clock, no
// chance, no engine. So the next worker gets to where a cut one stood by making the same calls and dropping their events.
type Encoder interface {
	Begin(head Head)
	// Add takes a piece, whose Finish it ignores. The piece's strings are valid only during the call.
	// It closes a part of the answer only once a later part has begun, so a call that is cut stays open.
	// An error means that the dialect cannot express the piece.
	Add(piece *answer.Piece) error
	// End closes what is open, and emits the dialect's last events.
	End(ending Ending)
}
