package relay

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"flotilla/internal/metrics"
	"flotilla/internal/protocol"
	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/worker/engine"
)

// timedEvent is an event, and how long after the request it is sent.
type timedEvent struct {
	at   time.Duration
	data string
}

// scriptedEngine streams its events and reports no figures.
type scriptedEngine struct {
	engine.Adapter
	events []timedEvent
}

func (scriptedEngine) Traits() engine.Traits { return engine.Traits{ClampsAtLimit: true} }

func (e scriptedEngine) Send(ctx context.Context, _ engine.Request) (engine.Call, error) {
	body, writer := io.Pipe()
	go func(start time.Time) {
		for _, event := range e.events {
			time.Sleep(time.Until(start.Add(event.at)))
			_, _ = fmt.Fprintf(writer, "data: %s\n\n", event.data)
		}
		_ = writer.Close()
	}(time.Now())
	return engine.NewCall(ctx, &http.Response{StatusCode: http.StatusOK, Header: http.Header{"Content-Type": {"text/event-stream"}}, Body: body}), nil
}

func timeChat(t *testing.T, events ...timedEvent) (timing metrics.Timing) {
	synctest.Test(t, func(t *testing.T) {
		route, _, _ := protocol.FindRoute("/v1/chat/completions")
		call := Call{
			Request: &protocol.Request{Limit: 100}, Route: route, Received: time.Now(), Adapter: scriptedEngine{events: events}, EngineLimit: 100,
			Send: func(protocol.Kind, []byte) error { return nil }, OnOutput: func() {},
		}
		end := call.Run(t.Context(), []byte(`{"stream":true}`))
		if end.Outcome != protocol.OutcomeServed {
			t.Fatalf("%s: %s", end.Outcome, end.Body)
		}
		timing = end.Report.Timing
	})
	return timing
}

const (
	role   = `{"choices":[{"delta":{"role":"assistant","content":""}}]}`
	finish = `{"choices":[{"delta":{},"finish_reason":"stop"}]}`
)

func TestReasoningIsTheFirstTokenAndTheRoleIsNot(t *testing.T) {
	timing := timeChat(t,
		timedEvent{0, role},
		timedEvent{300 * time.Millisecond, `{"choices":[{"delta":{"reasoning":"hm"}}]}`},
		timedEvent{900 * time.Millisecond, `{"choices":[{"delta":{"content":"yes"}}]}`},
		timedEvent{950 * time.Millisecond, finish})
	if *timing.Prefill != 300*time.Millisecond || *timing.Decode != 650*time.Millisecond || timing.Source != metrics.SourceWorker {
		t.Errorf("first token after %v, then %v, by %s", timing.Prefill, timing.Decode, timing.Source)
	}
}

func TestNoTokenGivesNoSample(t *testing.T) {
	if timing := timeChat(t, timedEvent{0, role}, timedEvent{time.Second, finish}); timing.Prefill != nil || timing.FirstToken != nil || timing.Source != "" {
		t.Errorf("got %+v", timing)
	}
}

func TestTokensWithoutTextAreCountedAsTheyCome(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		events := []timedEvent{{0, `{"prompt_token_ids":[1],"choices":[{"delta":{"role":"assistant"}}]}`}}
		for i := range 30 {
			events = append(events, timedEvent{time.Duration(i+1) * 100 * time.Millisecond, `{"choices":[{"delta":{},"token_ids":[7]}]}`})
		}
		route, _, _ := protocol.FindRoute("/v1/chat/completions")
		told, began := 0, time.Now()
		var firstToken time.Duration
		call := Call{Request: &protocol.Request{Limit: 100, Resumable: true}, Route: route, Adapter: tellsIDs{scriptedEngine{events: events}}, EngineLimit: 100, OnOutput: func() {}}
		call.Send = func(kind protocol.Kind, message []byte) error {
			if kind == protocol.KindTokens && firstToken == 0 {
				firstToken = time.Since(began)
			}
			event, err := protocol.DecodeEvent(message)
			if event.OutputTokens > told+5 || event.OutputTokens > 0 && len(event.Data)+len(event.Delta) > 0 {
				t.Errorf("after %d tokens: %+v", told, event)
			}
			told = event.OutputTokens
			return err
		}
		if call.Run(t.Context(), []byte(`{"stream":true}`)); told < 25 {
			t.Errorf("the router heard of %d tokens of 30", told)
		}
		if firstToken != 100*time.Millisecond {
			t.Errorf("it heard of the first after %v", firstToken)
		}
	})
}

type tellsIDs struct{ scriptedEngine }

func (tellsIDs) Traits() engine.Traits { return cannedEngine{}.Traits() }

func (tellsIDs) Health(context.Context) error { return nil }

func (tellsIDs) Stateful(protocol.Dialect, *jsonedit.Object, string) string { return "" }
