package relay

import (
	"context"
	"crypto/rand"
	"strings"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/protocol/sse"
	"flotilla/internal/worker/codec"
	"flotilla/internal/worker/codec/messages"
	"flotilla/internal/worker/codec/responses"
	"flotilla/internal/worker/resume"
)

var encoders = map[protocol.Dialect]func(request *jsonedit.Object, emit codec.Emit) codec.Encoder{
	protocol.DialectMessages:  messages.NewEncoder,
	protocol.DialectResponses: responses.NewEncoder,
}

// translation is the client's side of a request that the engine gets as a chat.
type translation struct {
	dialect protocol.Dialect
	request *jsonedit.Object
	// id replaces the chat's, which an engine may make of the client's X-Request-Id.
	id jsonedit.Value
}

// serveThroughChat serves a stream that may have to be resumed as a chat, if it translates exactly.
// It returns nil, and leaves the call as it was, if the request is for the engine's own route.
func (c *Call) serveThroughChat(ctx context.Context) *protocol.End {
	traits := c.Adapter.Traits()
	translate := traits.AsChat[c.Route.Dialect]
	if translate == nil || !c.Request.Resumable || c.body.Get("stream") != jsonedit.True {
		return nil
	}
	if traits.BeginsOnOwnRoute[c.Route.Dialect] && !c.Request.Resumes {
		return nil
	}
	chat, err := translate(c.body)
	if err != nil {
		return nil
	}
	native := *c
	c.translation = &translation{dialect: c.Route.Dialect, request: c.body, id: jsonedit.String("msg_" + rand.Text())}
	c.Route, _, _ = protocol.FindRoute("/v1/chat/completions")
	c.target, c.body = c.Route.Path, chat
	c.body.Set("stream", jsonedit.True)
	end := c.serve(ctx)
	// The engine's own route words a refusal for the client's dialect.
	if end.Outcome == protocol.OutcomeRefused && end.Reason == "" && !c.relayed {
		*c = native
		return nil
	}
	return end
}

// eventWriter turns an answer into the events of a translated stream. It reads the answer from its resume
// deltas, so that a worker which continues it makes the same calls to the encoder as the one that began.
type eventWriter struct {
	call    *Call
	encoder codec.Encoder
	begun   bool
	silent  bool // the client has these events already

	events []byte // in their wire form, until they are taken
	object jsonedit.Object
	// The last event waits here once ending is set.
	ending *protocol.End
}

func (c *Call) newEventWriter() (*eventWriter, error) {
	w := &eventWriter{call: c}
	w.encoder = encoders[c.translation.dialect](c.translation.request, w.emit)
	if c.sofar == nil {
		return w, nil
	}
	w.silent = true
	w.begin(c.sofar.Head, c.sofar.OpeningUsage, c.sofar.Summarizes)
	err := w.add(c.Deltas)
	w.silent, c.progress.Response = false, nil
	return w, err
}

func (w *eventWriter) emit(name string, data jsonedit.Value) {
	if w.object.Load(data) == nil {
		w.call.followEvent(&w.object)
	}
	event := sse.Event{Name: []byte(name), Data: []byte(data)}
	if end := w.ending; end != nil {
		event, end.Event, end.Body = sse.Event{Name: []byte(end.Event), Data: end.Body}, strings.Clone(name), event.Data
	}
	if !w.silent && len(event.Data) > 0 {
		w.events = event.Append(w.events)
	}
}

func (w *eventWriter) begin(head, usage jsonedit.Value, summarizes bool) {
	created, _ := head.Get("created").Int()
	w.begun = true
	w.encoder.Begin(codec.Head{
		ID: strings.Clone(head.Get("id").Text()), Created: created, Model: strings.Clone(head.Get("model").Text()), Usage: usage, Summarizes: summarizes,
	})
}

func (w *eventWriter) add(delta []byte) error { return resume.EachPiece(delta, w.encoder.Add) }

// take appends the events so far to dst.
func (w *eventWriter) take(dst []byte) []byte {
	dst, w.events = append(dst, w.events...), emptied(w.events)
	return dst
}

// finish puts all that the client lacks in the end, where no cut can fall among the closing events.
func (w *eventWriter) finish(end *protocol.End, ending codec.Ending) {
	w.ending = end
	w.encoder.End(ending)
	end.Before = w.events
}
