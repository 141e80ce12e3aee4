package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/tidwall/gjson"

	"flotilla/worker/sim"
)

// agentTurn returns a conversation after so many calls, with noise at its start that differs in every turn.
func agentTurn(path, task string, calls int) string {
	const schema = `{"type":"object"}`
	history := func(turn string) string { return strings.Repeat(","+turn, calls) }
	task = `{"role":"user","content":"` + task + words(300) + `"}`
	switch result := `"` + words(50) + `"`; path {
	case messagesPath:
		return fmt.Sprintf(`{"model":"flotilla-sim","max_tokens":1,"tools":[{"name":"f","input_schema":%s}],"system":[`+
			`{"type":"text","text":"x-anthropic-billing-header: cc_version=2.1.101.e51; cc_entrypoint=cli; cch=%05d;"},{"type":"text","text":"Be brief."}],"messages":[%s%s]}`,
			schema, calls, task, history(`{"role":"assistant","content":[{"type":"tool_use","id":"1","name":"f","input":{}}]},`+
				`{"role":"user","content":[{"type":"tool_result","tool_use_id":"1","content":`+result+`}]}`))
	case responsesPath:
		return fmt.Sprintf(`{"max_output_tokens":1,"store":false,"tools":[{"type":"web_search","filters":{"allowed_domains":["%d.example"]}},`+
			`{"type":"function","name":"f","parameters":%s}],"input":[%s%s]}`, calls, schema, task,
			history(`{"type":"function_call","call_id":"1","name":"f","arguments":"{}"},{"type":"function_call_output","call_id":"1","output":`+result+`}`))
	default:
		return fmt.Sprintf(`{"max_tokens":1,"tools":[{"type":"function","function":{"name":"f","parameters":%s},"cache_control":{"type":"ephemeral","ttl":"%dm"}}],"messages":[%s%s]}`,
			schema, calls, task, history(`{"role":"assistant","tool_calls":[{"id":"1","type":"function","function":{"name":"f","arguments":"{}"}}]},`+
				`{"role":"tool","tool_call_id":"1","content":`+result+`}`))
	}
}

func TestAnAgentsNoisyConversationStaysWithItsCache(t *testing.T) {
	t.Parallel()
	for _, path := range []string{messagesPath, responsesPath, chatPath} {
		t.Run(path, func(t *testing.T) {
			t.Parallel()
			// This policy takes no account of measured speeds, which a busy machine blurs.
			r := startRouter(t, "--policy", "least_prefill")
			r.addEngines(3, sim.Config{Instant: true})
			for agent := range 4 {
				task := fmt.Sprint("Task ", agent)
				home := r.post(path, agentTurn(path, task, 0)).ok(t).worker()
				for calls := 1; calls < 6; calls++ {
					r.awaitIdle()
					got := r.post(path, agentTurn(path, task, calls)).ok(t)
					cached := got.get("usage.[cache_read_input_tokens,input_tokens_details.cached_tokens,prompt_tokens_details.cached_tokens].0").Int()
					if got.worker() != home || cached < 280 {
						t.Fatalf("turn %d went to %s in place of %s, and found %d tokens cached", calls, got.worker(), home, cached)
					}
				}
			}
		})
	}
}

func TestTheTurnAfterACutGoesToTheWorkerThatFinishedTheAnswer(t *testing.T) {
	t.Parallel()
	r := startRouter(t, "--policy", "least_prefill")
	var cutsNext atomic.Bool
	for _, e := range r.addEngines(3, sim.Config{Instant: true}) {
		e.override(chatPath, func(w http.ResponseWriter, request *http.Request) {
			if cutsNext.Swap(false) {
				e.inject(`{"cut_after_tokens":20,"count":1}`)
			}
			e.simulator.ServeHTTP(w, request)
		})
	}
	for i := range 12 {
		// The question is shorter than a block, so only the answer leads back.
		question := fmt.Sprintf(`{"role":"user","content":"question %d"}`, i)
		cutsNext.Store(true)
		got := r.post(chatPath, `{"messages":[`+question+`],"max_tokens":1500,"ignore_eos":true,"stream":true}`).ok(t)
		r.awaitIdle()
		next := r.post(chatPath, fmt.Sprintf(`{"max_tokens":1,"messages":[%s,{"role":"assistant","content":%s},{"role":"user","content":"Go on."}]}`,
			question, gjson.AppendJSONString(nil, got.text()))).ok(t)
		expect(t, "most of the next turn was cached", next.get("usage.prompt_tokens_details.cached_tokens").Int() > 1000, true)
	}
	expect(t, "resumed streams", r.scrape().sum("flotilla_resumed_streams_total"), 12)
}
