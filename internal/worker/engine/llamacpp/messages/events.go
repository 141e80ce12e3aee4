package messages

import (
	"cmp"
	"errors"
	"io"
	"net/http"

	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/worker/engine"
)

// FromChat returns a chat's answer as a stream of message events. A streamed chat must have
// `timings_per_token`, since the first event tells the prompt's tokens.
func FromChat(chat engine.Call) engine.Call { return &stream{Call: chat} }

type stream struct {
	engine.Call
	ready   []*engine.Event
	started bool
	blocks  int    // those begun
	open    string // the type of the last one, until it is stopped
}

func (*stream) Head() engine.Head { return engine.Head{Status: http.StatusOK, Streamed: true} }

func (s *stream) Next() (*engine.Event, error) {
	for !s.started || len(s.ready) == 0 {
		chunk, err := s.Call.Next()
		switch {
		case err != nil:
			return nil, err
		case chunk.Kind == engine.EventDone:
			return nil, io.EOF
		case chunk.JSON == nil:
			return nil, errors.New("its answer is not a JSON object")
		case chunk.JSON.Get("error").IsSet():
			chunk.Name = []byte("error")
			chunk.JSON.Set("type", `"error"`)
			return chunk, nil
		}
		s.read(chunk.JSON)
	}
	event := s.ready[0]
	s.ready = s.ready[1:]
	return event, nil
}

// read takes a chunk, or a whole reply.
func (s *stream) read(chunk *jsonedit.Object) {
	timings := chunk.Get("timings")
	if !s.started && timings.IsSet() {
		usage := object.With("cache_read_input_tokens", timings.Get("cache_n")).With("input_tokens", timings.Get("prompt_n")).With("output_tokens", "0")
		message := jsonedit.Value(`{"type":"message","role":"assistant","content":[],"stop_reason":null,"stop_sequence":null}`).
			With("id", chunk.Get("id")).With("model", chunk.Get("model")).With("usage", usage)
		s.started, s.ready = true, append([]*engine.Event{newEvent("message_start", object.With("message", message))}, s.ready...)
	}
	choice := chunk.Get("choices").First()
	delta := cmp.Or(choice.Get("delta"), choice.Get("message"))
	s.addText("thinking", delta.Get("reasoning_content"))
	s.addText("text", delta.Get("content"))
	for call := range delta.Get("tool_calls").Elements() {
		function := call.Get("function")
		if name := function.Get("name"); !name.IsEmpty() {
			s.startBlock("tool_use", object.With("id", call.Get("id")).With("name", name).With("input", object))
		}
		if arguments := function.Get("arguments"); !arguments.IsEmpty() {
			s.addDelta("input_json_delta", "partial_json", arguments)
		}
	}
	if finish := choice.Get("finish_reason"); finish.IsSet() {
		s.stopBlock()
		reason := cmp.Or(stopReasons[finish.Text()], "end_turn")
		ending := object.With("stop_reason", jsonedit.String(reason)).With("stop_sequence", jsonedit.Null)
		s.add("message_delta", object.With("delta", ending).With("usage", object.With("output_tokens", timings.Get("predicted_n"))))
		s.add("message_stop", object)
	}
}

var stopReasons = map[string]string{"length": "max_tokens", "tool_calls": "tool_use"}

func (s *stream) addText(kind string, text jsonedit.Value) {
	if text.IsEmpty() {
		return
	}
	if s.open != kind {
		s.startBlock(kind, object.With(kind, `""`))
	}
	s.addDelta(kind+"_delta", kind, text)
}

func (s *stream) startBlock(kind string, block jsonedit.Value) {
	s.stopBlock()
	s.blocks, s.open = s.blocks+1, kind
	s.add("content_block_start", s.ofBlock().With("content_block", block.With("type", jsonedit.String(kind))))
}

func (s *stream) addDelta(kind, field string, piece jsonedit.Value) {
	s.add("content_block_delta", s.ofBlock().With("delta", object.With("type", jsonedit.String(kind)).With(field, piece)))
}

func (s *stream) stopBlock() {
	if s.open == "thinking" {
		s.addDelta("signature_delta", "signature", `""`)
	}
	if s.open != "" {
		s.add("content_block_stop", s.ofBlock())
	}
	s.open = ""
}

func (s *stream) ofBlock() jsonedit.Value { return object.With("index", jsonedit.Int(s.blocks-1)) }

func (s *stream) add(name string, data jsonedit.Value) {
	s.ready = append(s.ready, newEvent(name, data))
}

func newEvent(name string, data jsonedit.Value) *engine.Event {
	event := &engine.Event{Kind: engine.EventObject, Name: []byte(name), JSON: jsonedit.NewObject()}
	event.JSON.Set("type", jsonedit.String(name))
	for field, value := range data.Members() {
		event.JSON.Set(field, value)
	}
	return event
}
