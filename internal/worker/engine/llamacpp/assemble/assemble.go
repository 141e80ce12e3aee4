// Package assemble turns a llama.cpp stream into the reply that the server gives
// to the same request without streaming.
package assemble

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/worker/engine"
)

// ErrCutShort is returned for a stream that ends before its answer does.
var ErrCutShort = errors.New("the stream ended before the answer was finished")

// builder collects the events of one dialect.
type builder interface {
	add(event jsonedit.Value)
	// size is about the number of bytes collected.
	size() int
	// reply returns "" if the answer is not finished.
	reply() jsonedit.Value
}

// Reply reads the stream to its end. The dialect is that of chat, completions,
// responses or messages. An error event becomes an *engine.StatusError.
func Reply(dialect protocol.Dialect, events engine.Call) (jsonedit.Value, error) {
	var b builder
	switch dialect {
	case protocol.DialectResponses:
		b = &response{}
	case protocol.DialectMessages:
		b = &message{blocks: map[int]*block{}}
	default:
		b = &completion{chat: dialect == protocol.DialectChat, choices: map[int]*choice{}}
	}
	for b.size() <= protocol.MaxReply {
		event, err := events.Next()
		if errors.Is(err, io.EOF) {
			if reply := b.reply(); reply != "" {
				return reply, nil
			}
			return "", ErrCutShort
		} else if err != nil {
			return "", err
		}
		data := jsonedit.Value(event.Bytes()) // a copy, so its parts can be kept
		if cause := data.Get("error"); cause.IsSet() {
			return "", failure(cause)
		} else if string(event.Name) == "error" {
			return "", failure(data)
		}
		b.add(data)
	}
	return "", fmt.Errorf("the reply is over the limit of %d bytes", protocol.MaxReply)
}

func failure(cause jsonedit.Value) error {
	status, _ := cause.Get("code").Int()
	if status < 400 || status > 599 {
		status = http.StatusInternalServerError
	}
	return &engine.StatusError{Path: "the stream", Status: status, Headers: protocol.JSONHeaders(), Body: []byte(`{"error":` + cause + `}`)}
}

// text joins JSON strings without decoding them.
type text []byte

// add returns the number of bytes added.
func (t *text) add(piece jsonedit.Value) int {
	if !piece.IsString() {
		return 0
	}
	*t = append(*t, piece[1:len(piece)-1]...)
	return len(piece) - 2
}

func (t text) value() jsonedit.Value { return jsonedit.Value(`"` + string(t) + `"`) }

// part returns the entry for the object's `index`, which it makes if it is new.
func part[T any](parts map[int]*T, object jsonedit.Value) *T {
	index, _ := object.Get("index").Int()
	if parts[index] == nil {
		parts[index] = new(T)
	}
	return parts[index]
}

// list returns the parts as an array, in the order of their indexes.
func list[T any](parts map[int]*T, value func(*T) jsonedit.Value) jsonedit.Value {
	var values []jsonedit.Value
	for _, index := range slices.Sorted(maps.Keys(parts)) {
		values = append(values, value(parts[index]))
	}
	return jsonedit.Array(values...)
}
