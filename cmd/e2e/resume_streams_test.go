package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"flotilla/worker/sim"
)

// answerOf is all that must be the same in a resumed stream and an uncut one.
func answerOf(got reply) string {
	var ids []string
	for _, document := range got.documents() {
		for _, id := range document.Get("choices.0.token_ids").Array() {
			ids = append(ids, id.Raw)
		}
	}
	return fmt.Sprintf("%s, ids %v of %d replies, %d roles, %d prompts, done %v, error %q", outline(got, 1), ids, len(distinct(got, "[id,created]")),
		strings.Count(got.body, `"role":"assistant"`), strings.Count(got.body, `"prompt_token_ids":[`),
		strings.HasSuffix(got.body, "data: [DONE]\n\n"), got.get("error.message").Str)
}

// cuttingFleet has engines that all obey one plan of faults, whichever is asked.
type cuttingFleet struct {
	*router
	engines []*engine
	plan    chan string // the faults of the coming generation requests
}

func startCuttingFleet(t *testing.T, config sim.Config, prepare ...func(*engine)) *cuttingFleet {
	f := &cuttingFleet{router: startRouter(t), plan: make(chan string, 8)}
	config.Instant = true
	for _, name := range []string{"a", "b"} {
		e := startEngine(t, config)
		for _, step := range prepare {
			step(e)
		}
		e.worker = f.attach(name, e.url)
		for path := range generationRoutes {
			e.override(path, func(w http.ResponseWriter, r *http.Request) {
				fault := ""
				select {
				case fault = <-f.plan:
					fault += ","
				default:
				}
				e.inject(`{` + fault + `"leak_split_prompts":true}`)
				e.simulator.ServeHTTP(w, r)
			})
		}
		f.engines = append(f.engines, e)
	}
	return f
}

// cut sends a request whose attempts meet these faults in turn.
func (f *cuttingFleet) cut(path, body string, faults ...string) reply {
	for _, fault := range faults {
		f.plan <- fault
	}
	got := f.post(path, body)
	for len(f.plan) > 0 {
		<-f.plan
	}
	return got
}

func TestAStreamCutAnywhereContinuesTheSame(t *testing.T) {
	t.Parallel()
	for name, config := range map[string]sim.Config{
		"with the plugin": {}, "python": {DisablePlugin: true}, "speculating": {DisablePlugin: true, NumSpeculativeTokens: 3}, "rust": {DisablePlugin: true, Frontend: "rust"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := startCuttingFleet(t, config)
			for path, request := range generationRoutes {
				const prompt, base = "Tell me", `"temperature":0,` + withUsage
				whole := []rune(f.post(path, request(prompt, base, `"max_tokens":30,"ignore_eos":true`)).ok(t).text())
				// A stop string of several tokens, so that some cuts fall inside it.
				stop := fmt.Sprintf(`"stop":["never seen",%q]`, string(whole[len(whole)/2:][:12]))
				for _, fields := range []string{
					`"max_tokens":30,"ignore_eos":true`, `"ignore_eos":false`, `"max_tokens":30,"ignore_eos":true,"stop":"never seen"`,
					`"max_tokens":30,"ignore_eos":true,` + stop, `"max_tokens":30,"ignore_eos":true,"include_stop_str_in_output":true,` + stop,
					`"max_tokens":30,"min_tokens":26,` + stop,
				} {
					body := request(prompt, base, fields)
					uncut := f.post(path, body).ok(t)
					for at := range uncut.get("usage.completion_tokens").Int() {
						fault := fmt.Sprintf(`%q:%d`, []string{"cut_after_tokens", "error_after_tokens", "end_after_tokens"}[at%3], at)
						faults := []string{fault, `"cut_after_tokens":3`}[:1+at%4/3]
						got := f.cut(path, body, faults...)
						expect(t, fmt.Sprintf("%s with %s", body, faults), answerOf(got), answerOf(uncut))
						expect(t, "attempts", got.get("metrics.routing.attempts").Int() > 1, true)
					}
				}
			}
		})
	}
}

func TestAResumedStreamTellsItsWorkersAndThatFiguresAreLost(t *testing.T) {
	t.Parallel()
	f := startCuttingFleet(t, sim.Config{})
	body := completion("hi", withUsage, `"max_tokens":12,"ignore_eos":true,"return_token_ids":true`)
	got := f.cut(completionPath, body, `"cut_after_tokens":4`)
	expect(t, "answer", answerOf(got), answerOf(f.post(completionPath, body)))
	expect(t, "metrics", got.get("metrics.[routing.workers.#,routing.attempts,routing.complete,request.num_generation_tokens]").Raw, "[2,2,false,12]")
	expect(t, "resumes", f.scrape().sum("flotilla_resumed_streams_total"), 1)

	whole := f.cut(completionPath, completion("hi"), `"cut_after_tokens":4`).ok(t)
	expect(t, "a restarted call's routing", whole.get("metrics.routing.[workers.#,attempts,complete]").Raw, "[2,2,true]")
}

func TestEachPartOfASplitStreamResumes(t *testing.T) {
	t.Parallel()
	f := startCuttingFleet(t, sim.Config{})
	body := chat("hi", withUsage, `"n":4,"temperature":0`)
	want := outline(f.post(chatPath, body).ok(t), 4)
	for _, e := range f.engines {
		e.override(chatPath, nil)
		e.inject(`{"cut_after_tokens":6,"count":1}`)
	}
	got := f.post(chatPath, body)
	expect(t, "answer", outline(got, 4), want)
	expect(t, "roles", strings.Count(got.body, `"role"`), 4)
	expect(t, "complete", got.get("metrics.routing.complete").Raw, "false")
}

func TestAnEngineThatIgnoresTheIDsIsCaught(t *testing.T) {
	t.Parallel()
	f := startCuttingFleet(t, sim.Config{Frontend: "rust", DisablePlugin: true}, func(e *engine) {
		e.override("/v1/models", answer(200, "application/json", `{"data":[{"id":"flotilla-sim","owned_by":"vllm","max_model_len":4096}]}`))
	})
	expect(t, "engines", get(t, f.admin+"/workers").get("workers.#.engine").Raw, `["vllm","vllm"]`)
	body := chat("hi", withUsage, `"temperature":0`)
	expect(t, "answer", answerOf(f.cut(chatPath, body, `"cut_after_tokens":5`)), answerOf(f.post(chatPath, body)))
}

func TestWhatCannotBeContinuedEndsWithAnError(t *testing.T) {
	t.Parallel()
	f := startCuttingFleet(t, sim.Config{DisablePlugin: true})
	expectError := func(got reply, says string) {
		t.Helper()
		if !strings.Contains(got.get("error.message").Str, says) || strings.Contains(got.body, "[DONE]") || got.finish() != "" {
			t.Errorf("want an error about %s:\n%s", says, got.body)
		}
	}
	const schema = `"response_format":{"type":"json_schema","json_schema":{"name":"words","schema":{"type":"array","minItems":30,"items":{"type":"string"}}}}`
	sampled, greedy := chat("hi", withUsage, schema, `"temperature":1`), chat("hi", withUsage, schema, `"temperature":0`)
	expectError(f.cut(chatPath, sampled, `"cut_after_tokens":40`), "response_format")
	expect(t, "a grammar that the engine repeats", answerOf(f.cut(chatPath, greedy, `"cut_after_tokens":40`)), answerOf(f.post(chatPath, greedy)))

	for _, e := range f.engines {
		e.override(chatPath, answer(200, "text/event-stream", "data: "+chatChunk(`{"audio":{"data":"AAAA"}}`)+"\n\n"))
	}
	got := f.post(chatPath, chat("hi", withUsage))
	expectError(got, "audio")
	expect(t, "chunks of sound", strings.Count(got.body, `"AAAA"`), 1)
}

func TestAStreamStaysOnItsWeights(t *testing.T) {
	t.Parallel()
	r := startRouter(t)
	old := r.addEngine("old", sim.Config{Instant: true}, "--weights-version", "1")
	old.inject(`{"hold_after_tokens":3}`)
	s := openStream(t, r.api+completionPath, completion("hi", withUsage))
	other := r.addEngine("new", sim.Config{Instant: true}, "--weights-version", "2")
	before := other.stat("received")
	old.worker.kill()
	expect(t, "ends with an error", s.rest().get("error").Exists(), true)
	expect(t, "requests on the other weights", other.stat("received"), before)
}

func TestOnlyAnAbortThatNobodyAskedForIsResumed(t *testing.T) {
	t.Parallel()
	f := startCuttingFleet(t, sim.Config{})
	body := chat("hi", withUsage)
	asked := f.cut(chatPath, body, `"abort_after_tokens":4`)
	expect(t, "an operator's abort", asked.finish()+asked.get("metrics.routing.attempts").Raw, "abort1")
	expect(t, "an engine that is going down", answerOf(f.cut(chatPath, body, `"abort_after_tokens":4,"health_status":503`)), answerOf(f.post(chatPath, body)))
}
