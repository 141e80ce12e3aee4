package e2e

import (
	"io"
	"net/http"
	"strings"
	"testing"

	"flotilla/worker/sim"
)

func TestAStreamWithAPenaltyOnItsOutputIsNotResumed(t *testing.T) {
	t.Parallel()
	f := startCuttingFleet(t, sim.Config{})
	for path, request := range generationRoutes {
		for _, penalty := range []string{"presence_penalty", "frequency_penalty"} {
			body := request("hi", withUsage, `"temperature":0,"`+penalty+`":0.5`)
			got := f.cut(path, body, `"cut_after_tokens":3`)
			if !strings.Contains(got.get("error.message").Str, penalty) || strings.Contains(got.body, "[DONE]") {
				t.Errorf("want an error about %s:\n%s", penalty, got.body)
			}
			expect(t, "a cut before the first token", answerOf(f.cut(path, body, `"cut_after_tokens":0`)), answerOf(f.post(path, body)))
		}
		body := request("hi", withUsage, `"temperature":1,"seed":7,"presence_penalty":0,"frequency_penalty":0.0,"repetition_penalty":1.1`)
		expect(t, "settings that outlive a cut", answerOf(f.cut(path, body, `"cut_after_tokens":3`)), answerOf(f.post(path, body)))
	}
}

func TestAnEngineThatTakesIDsOnlyWhenAskedIsCaught(t *testing.T) {
	t.Parallel()
	f := startCuttingFleet(t, sim.Config{})
	body := chat("hi", withUsage, `"temperature":0`)
	want, ignored := answerOf(f.post(chatPath, body)), make(chan bool, 8)
	for _, e := range f.engines {
		e.override(chatPath, func(w http.ResponseWriter, r *http.Request) {
			request, _ := io.ReadAll(r.Body)
			if strings.Contains(string(request), "kv_transfer_params") {
				ignored <- true
			} else if !strings.Contains(string(request), "continue_final_message") {
				e.inject(`{"cut_after_tokens":5,"count":1}`)
			}
			r.Body = io.NopCloser(strings.NewReader(strings.ReplaceAll(string(request), "kv_transfer_params", "unknown")))
			e.simulator.ServeHTTP(w, r)
		})
	}
	expect(t, "answer", answerOf(f.post(chatPath, body)), want)
	expect(t, "requests whose ids were ignored", len(ignored), 1)
}
