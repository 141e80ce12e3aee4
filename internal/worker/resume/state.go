// Package resume continues a stream that was cut, on another engine or another
// life of the same one.
//
// A worker sends a delta with each event. The router joins the deltas of what the
// client has got and gives them to the next worker, which reads them as a State.
// Deltas cross releases, so a record of an unknown tag makes a stream unsafe to
// resume rather than being skipped.
package resume

import (
	"encoding/binary"
	"errors"
	"slices"

	"flotilla/internal/protocol/jsonedit"
)

// A record is a tag, the size of its value as a uvarint, and the value.
type tag byte

const (
	tagHead           tag = 1 // JSON of the members that every chunk repeats
	tagContext        tag = 2 // uvarints: the prompt ids of this attempt
	tagIDs            tag = 3 // uvarints: generated ids
	tagText           tag = 4
	tagReasoning      tag = 5
	tagReasoningField tag = 6
	tagFinish         tag = 7
	tagOpaque         tag = 8  // what the stream holds that cannot be continued
	tagAttempt        tag = 9  // uvarint prompt tokens of the request, then the text that this attempt's prompt covers
	tagObstacle       tag = 10 // a setting that keeps the answer from being continued
)

// headMembers are the members that every chunk of a stream repeats.
var headMembers = []string{"id", "object", "created", "model"}

// Piece is what one chunk adds to an answer.
type Piece struct {
	Text           string
	Reasoning      string
	ReasoningField string // the name under which the engine sends Reasoning
	PromptIDs, IDs jsonedit.Value
	Finish         string
	StopString     string // the stop string that Finish is due to, if the worker matched it
	// Opaque names output that cannot be continued, such as tool_calls.
	Opaque string
}

// AppendHead appends the delta that a stream starts with.
func AppendHead(delta []byte, chunk *jsonedit.Object) []byte {
	return appendRecord(delta, tagHead, string(chunk.Select(headMembers...).Value()))
}

// AppendObstacle appends what Obstacle said as the stream began. It may be a default of that engine alone.
func AppendObstacle(delta []byte, setting string) []byte {
	return appendRecord(delta, tagObstacle, setting)
}

// Append appends the piece's delta.
func (p *Piece) Append(delta []byte) []byte {
	delta = appendIDs(appendIDs(delta, tagContext, p.PromptIDs), tagIDs, p.IDs)
	if p.Reasoning != "" {
		delta = appendRecord(appendRecord(delta, tagReasoningField, p.ReasoningField), tagReasoning, p.Reasoning)
	}
	return appendRecord(appendRecord(appendRecord(delta, tagText, p.Text), tagFinish, p.Finish), tagOpaque, p.Opaque)
}

func appendRecord[Bytes string | []byte](delta []byte, t tag, value Bytes) []byte {
	if len(value) == 0 {
		return delta
	}
	return append(binary.AppendUvarint(append(delta, byte(t)), uint64(len(value))), value...)
}

// appendIDs reads the digits itself, since a prompt can have a million ids.
func appendIDs(delta []byte, t tag, ids jsonedit.Value) []byte {
	if !ids.IsArray() {
		return delta
	}
	packed := make([]byte, 0, 32)
	packed = slices.Grow(packed, len(ids)/2)
	id, inNumber := uint64(0), false
	for i := 1; i < len(ids); i++ {
		switch c := ids[i]; {
		case c-'0' <= 9:
			id, inNumber = id*10+uint64(c-'0'), true
		case c != ',' && c != ']' && c > ' ':
			return appendRecord(delta, tagOpaque, "token ids that are not whole numbers")
		case inNumber:
			packed, id, inNumber = binary.AppendUvarint(packed, id), 0, false
		}
	}
	return appendRecord(delta, t, packed)
}

// State is what a client has of an answer.
type State struct {
	Head jsonedit.Value

	text, reasoning []byte
	reasoningField  string
	finish, opaque  string
	obstacle        string

	// The rest describes the last attempt. Its prompt was context, which stands for
	// the request's promptTokens and then the text in covered. It generated ids.
	promptTokens int // 0 until an attempt has continued another
	covered      string
	context, ids []int
}

var errMalformed = errors.New("its resume state is malformed")

// Read decodes joined deltas.
func Read(deltas []byte) (*State, error) {
	s := &State{}
	for len(deltas) > 0 {
		size, width := binary.Uvarint(deltas[1:])
		if width <= 0 || size > uint64(len(deltas)-1-width) {
			return nil, errMalformed
		}
		if err := s.apply(tag(deltas[0]), deltas[1+width:][:size]); err != nil {
			return nil, err
		}
		deltas = deltas[1+width:][size:]
	}
	if !s.Head.IsObject() {
		return nil, errMalformed
	}
	return s, nil
}

func (s *State) apply(t tag, value []byte) (err error) {
	switch t {
	case tagHead:
		s.Head = jsonedit.Value(value)
	case tagContext:
		s.context, err = unpackIDs(nil, value)
	case tagIDs:
		s.ids, err = unpackIDs(s.ids, value)
	case tagText:
		s.text = append(s.text, value...)
	case tagReasoning:
		s.reasoning = append(s.reasoning, value...)
	case tagReasoningField:
		s.reasoningField = string(value)
	case tagFinish:
		s.finish = string(value)
	case tagOpaque:
		s.opaque = string(value)
	case tagObstacle:
		s.obstacle = string(value)
	case tagAttempt:
		promptTokens, width := binary.Uvarint(value)
		if width <= 0 {
			return errMalformed
		}
		s.promptTokens, s.covered, s.context, s.ids = int(promptTokens), string(value[width:]), nil, nil
	default:
		s.opaque = "state of a later release"
	}
	return err
}

func unpackIDs(ids []int, packed []byte) ([]int, error) {
	for len(packed) > 0 {
		id, width := binary.Uvarint(packed)
		if width <= 0 {
			return nil, errMalformed
		}
		ids, packed = append(ids, int(id)), packed[width:]
	}
	return ids, nil
}

// Untouched reports whether the client has no output yet, so that the request can
// simply start again.
func (s *State) Untouched() bool {
	return len(s.text)+len(s.reasoning)+len(s.ids)+len(s.finish)+len(s.opaque) == 0
}

// output returns the reasoning and then the text.
func (s *State) output() string { return string(s.reasoning) + string(s.text) }

func readIDs(array jsonedit.Value) (ids []int) {
	for element := range array.Elements() {
		id, _ := element.Int()
		ids = append(ids, id)
	}
	return ids
}

func idArray(ids []int) jsonedit.Value {
	elements := make([]jsonedit.Value, len(ids))
	for i, id := range ids {
		elements[i] = jsonedit.Int(id)
	}
	return jsonedit.Array(elements...)
}
