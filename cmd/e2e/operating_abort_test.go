package e2e

import (
	"net/http"
	"strings"
	"testing"

	"flotilla/worker/sim"
)

func TestAnAbortThatTheEngineHidesIsAnError(t *testing.T) {
	t.Parallel()
	r := startRouter(t)
	e := r.addEngine("a", sim.Config{Instant: true})
	// during returns the reply to a message that the engine calls finished, whatever it was told meanwhile.
	during := func(stream bool, order string) reply {
		begun, steered := make(chan struct{}), make(chan struct{})
		e.override(messagesPath, func(w http.ResponseWriter, request *http.Request) {
			close(begun)
			<-steered
			if stream {
				typedEvents(`{"type":"message_start","message":{}}`, `{"type":"message_delta","delta":{"stop_reason":"end_turn"}}`, `{"type":"message_stop"}`)(w, request)
			} else {
				answer(200, "application/json", `{"type":"message","stop_reason":"end_turn"}`)(w, request)
			}
		})
		// The unknown member keeps a stream on the engine's own route.
		fields := map[bool]string{false: `"stream":false`, true: `"stream":true,"unknown":1`}[stream]
		got := later(func() reply { return r.post(messagesPath, chat("hi", `"max_tokens":9`, fields)) })
		<-begun
		r.steer(order)
		r.steer("wake_up").ok(t)
		r.steer("resume").ok(t)
		close(steered)
		return <-got
	}
	check := func(order string, aborts bool) {
		for _, stream := range []bool{false, true} {
			got := during(stream, order)
			if strings.Contains(got.body, "end_turn") == aborts || strings.Contains(got.body, "were aborted") != aborts {
				t.Errorf("after %s, with stream %t, the reply is %d %s", order, stream, got.status, got.body)
			}
		}
	}
	for order, aborts := range map[string]bool{"abort": true, "pause": true, "pause?clear_cache=false": true, "sleep": true, "pause?mode=keep": false, "flush_cache": false} {
		check(order, aborts)
	}
	e.override("/abort_requests", http.NotFound)
	check("abort", false)
}

func TestAMessageThatAnEngineAbortsAsItStopsRunsAgain(t *testing.T) {
	t.Parallel()
	r := startRouter(t)
	stopping := r.addEngine("a", sim.Config{Instant: true})
	begun, joined := make(chan struct{}), make(chan struct{})
	stopping.override(messagesPath, func(w http.ResponseWriter, request *http.Request) {
		close(begun)
		<-joined
		stopping.override("/health", answer(http.StatusServiceUnavailable, "text/plain", ""))
		answer(200, "application/json", `{"type":"message","content":[{"type":"text","text":"Half"}],"stop_reason":null}`)(w, request)
	})
	waiter := later(func() reply { return r.post(messagesPath, chat("hi", `"model":"flotilla-sim","max_tokens":3`)) })
	<-begun
	r.addEngine("b", sim.Config{Instant: true})
	close(joined)
	got := (<-waiter).ok(t)
	expect(t, "the worker and its reason", got.worker()+" "+got.get("stop_reason").Str, "b max_tokens")
}
