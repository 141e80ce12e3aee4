package e2e

import (
	"io"
	"net/http"
	"strings"
	"testing"

	"flotilla/worker/sim"
)

func TestAPenaltyGoesOnCountingAfterACut(t *testing.T) {
	t.Parallel()
	for _, config := range []sim.Config{{}, {DisablePlugin: true}} {
		f := startCuttingFleet(t, config)
		for path, request := range generationRoutes {
			for _, fields := range []string{
				`"temperature":0,"presence_penalty":0.5`, `"temperature":0,"frequency_penalty":0.5`, `"temperature":1,"seed":7,"presence_penalty":0.5`,
				`"temperature":1,"seed":7,"presence_penalty":0,"frequency_penalty":0.0,"repetition_penalty":1.1`,
			} {
				body := request("hi", withUsage, fields)
				for _, fault := range []string{`"cut_after_tokens":0`, `"cut_after_tokens":9`} {
					expect(t, fields+" with "+fault, answerOf(f.cut(path, body, fault)), answerOf(f.post(path, body)))
				}
			}
		}
	}
}

func TestAnEngineThatTakesIDsOnlyWhenAskedIsCaught(t *testing.T) {
	t.Parallel()
	f := startCuttingFleet(t, sim.Config{DisablePlugin: true})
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
