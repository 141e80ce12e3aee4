package worker

import (
	"context"
	"testing"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/worker/answer"
	"flotilla/internal/worker/engine"
	"flotilla/internal/worker/resume"
)

// beamsAreStateful is an engine with one stateful setting.
type beamsAreStateful struct{ engine.Resumer }

func (beamsAreStateful) Stateful(_ protocol.Dialect, body *jsonedit.Object, _ string) string {
	return engine.FirstOn(body, "use_beam_search")
}

type sent struct {
	kind  protocol.Kind
	event protocol.Event
}

var (
	text       = sent{protocol.KindTokens, protocol.Event{Data: []byte("a"), Delta: resume.AppendPiece(nil, &answer.Piece{Text: "a"})}}
	audio      = sent{protocol.KindTokens, protocol.Event{Data: []byte("a"), Delta: resume.AppendPiece(nil, &answer.Piece{Text: "a", Opaque: "audio"})}}
	bare       = sent{protocol.KindTokens, protocol.Event{Data: []byte("a")}}
	progress   = sent{kind: protocol.KindEvent}
	newWeights = sent{kind: protocol.KindNewWeights}
)

func (s sent) by(call *heldCall) bool { return call.maySend(s.kind, s.event.Append(nil)) }

// begin puts a running call on the roster. Its context ends when it is cut.
func begin(t *testing.T, r *roster, router string, request protocol.Request, dialect protocol.Dialect, body string) (*heldCall, context.Context) {
	request.Weights = &protocol.Weights{Stamp: "w"}
	call := r.add(router, &request, protocol.Route{Dialect: dialect})
	ctx, cut := context.WithCancelCause(t.Context())
	r.setRunning(call, &engineCall{body: []byte(body), resumer: beamsAreStateful{}, cut: cut})
	return call, ctx
}

func TestWhatACallAsksOfItsSuccessor(t *testing.T) {
	const stays, anyWeights, sameWeights, resuming = "stays", "any weights", "the same weights", "resuming"
	const chat = protocol.DialectChat
	part := &protocol.Part{}
	for name, c := range map[string]struct {
		request protocol.Request
		dialect protocol.Dialect
		body    string
		sent    []sent
		want    string
	}{
		"nothing sent":                 {dialect: chat, body: `{"logprobs":true}`, sent: []sent{progress}, want: anyWeights},
		"an upload":                    {dialect: protocol.DialectAudio, body: "--boundary", want: anyWeights},
		"part of a whole reply":        {request: protocol.Request{Part: part}, dialect: chat, body: `{}`, want: anyWeights},
		"part of a stream":             {request: protocol.Request{Part: part, Work: protocol.Work{Streamed: true}}, dialect: chat, body: `{}`, want: sameWeights},
		"text":                         {dialect: chat, body: `{}`, sent: []sent{text, progress, bare}, want: resuming},
		"text from an earlier worker":  {request: protocol.Request{Resumes: true}, dialect: chat, body: `{}`, want: resuming},
		"no resume deltas":             {dialect: chat, body: `{}`, sent: []sent{bare}, want: stays},
		"sound after text":             {dialect: chat, body: `{}`, sent: []sent{text, audio, text}, want: stays},
		"weights that changed":         {dialect: chat, body: `{}`, sent: []sent{text, newWeights}, want: stays},
		"log probabilities":            {dialect: chat, body: `{"logprobs":true}`, sent: []sent{text}, want: stays},
		"several sequences":            {dialect: chat, body: `{"n":2}`, sent: []sent{text}, want: stays},
		"a stateful setting":           {dialect: chat, body: `{"use_beam_search":true}`, sent: []sent{text}, want: stays},
		"a stored response":            {dialect: protocol.DialectStoredResponse, want: stays},
		"what follows a stored answer": {dialect: protocol.DialectResponses, body: `{"previous_response_id":"r"}`, want: stays},
	} {
		r := newRoster(func() {})
		call, ctx := begin(t, r, "router", c.request, c.dialect, c.body)
		for _, s := range c.sent {
			s.by(call)
		}
		got := stays
		r.handOver("router", func(message []byte) bool {
			var offer protocol.Offer
			switch err := protocol.Decode(message, &offer); {
			case err != nil:
				t.Error(err)
			case offer.Weights == nil:
				got = anyWeights
			case offer.Begun:
				got = resuming
			default:
				got = sameWeights
			}
			return true
		})
		if cut := ctx.Err() != nil; got != c.want || cut == (c.want == stays) || text.by(call) == cut {
			t.Errorf("%s: got %q, want %q; cut: %v", name, got, c.want, cut)
		}
	}
}

func TestACallThatBeginsDuringItsOfferIsNotCut(t *testing.T) {
	r := newRoster(func() {})
	call, ctx := begin(t, r, "router", protocol.Request{}, protocol.DialectChat, `{}`)
	r.handOver("router", func([]byte) bool { return bare.by(call) })
	if ctx.Err() != nil {
		t.Error("it was cut, although no other worker can continue it")
	}
}

func TestARouterIsAskedOnceForEachKindOfItsOwnCalls(t *testing.T) {
	r := newRoster(func() {})
	for _, model := range []string{"m", "m", "m", "n"} {
		begin(t, r, "asked", protocol.Request{Model: model}, protocol.DialectChat, `{}`)
	}
	begin(t, r, "other", protocol.Request{Model: "o"}, protocol.DialectChat, `{}`)
	offers := 0
	count := r.handOver("asked", func(message []byte) bool {
		var offer protocol.Offer
		offers++
		return protocol.Decode(message, &offer) == nil && offer.Model != "n"
	})
	if offers != 2 || count != 3 || r.stranded() != 1 {
		t.Errorf("%d offers moved %d calls and stranded %d, want 2, 3 and 1", offers, count, r.stranded())
	}
}

func TestOnlyLossesSinceTheWorkerStoppedTakingWorkCount(t *testing.T) {
	r := newRoster(func() {})
	add := func() *heldCall { return r.add("router", &protocol.Request{}, protocol.Route{}) }
	before, inCordon, first, second, last := add(), add(), add(), add(), add()
	r.remove(before, lost)
	r.setCordoned(true)
	r.remove(inCordon, lost)
	r.setCordoned(false)
	r.close()
	r.remove(add(), lost) // which came too late to be admitted
	r.remove(first, lost)
	r.remove(second, untraced)
	if got, want := r.remainder(), (protocol.Remainder{Running: 1, Lost: 1, Untraced: 1}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
	r.remove(last, kept)
	select {
	case <-r.emptied:
	default:
		t.Error("the roster does not say that it is empty")
	}
}
