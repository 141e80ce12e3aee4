package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"flotilla/worker/sim"
)

// outline is what a client makes of a reply with several choices.
func outline(got reply, choices int) string {
	var parts []string
	for i := range choices + 1 {
		text, finish := got.choice(i)
		parts = append(parts, fmt.Sprintf("%q %s", text, finish))
	}
	return strings.Join(parts, "\n") + got.get("usage.[prompt_tokens,completion_tokens,total_tokens]").Raw
}

// distinct returns the values that a field has in the chunks of a reply.
func distinct(got reply, path string) (values []string) {
	for _, document := range got.documents() {
		values = append(values, document.Get(path).String())
	}
	slices.Sort(values)
	return slices.Compact(values)
}

func TestASplitRequestLooksLikeOneEnginesAnswer(t *testing.T) {
	t.Parallel()
	r := startRouter(t)
	reference := startEngine(t, sim.Config{Instant: true})
	// This frontend has neither n nor lists.
	r.addEngine("a", sim.Config{Instant: true, Frontend: "rust"})
	r.addEngine("b", sim.Config{Instant: true, Frontend: "rust"})
	for _, c := range []struct {
		path, fields string
		choices      int
	}{
		{chatPath, `"messages":[{"role":"user","content":"hi"}],"n":3,"seed":9007199254740993`, 3},
		{completionPath, `"prompt":["one","two two","three three three"],"n":2,"seed":7`, 6},
		{completionPath, `"prompt":[[104,105],[106]],"temperature":0`, 2},
		{completionPath, `"prompt":["alone"],"temperature":0`, 1},
		{completionPath, `"prompt":"many","n":300,"seed":1,"max_tokens":2`, 300},
	} {
		for _, stream := range []string{`"stream":false`, withUsage} {
			body := "{" + c.fields + "," + stream + "}"
			got := r.post(c.path, body, "X-Request-Id", "mine").ok(t)
			shown := min(c.choices, 6)
			expect(t, body, outline(got, shown), outline(post(t, reference.url+c.path, body).ok(t), shown))
			expect(t, "ids", strings.TrimPrefix(fmt.Sprint(distinct(got, "id")), "[chat"), map[string]string{chatPath: "cmpl-mine]", completionPath: "[cmpl-mine]"}[c.path])
			expect(t, "times of creation", len(distinct(got, "created")), 1)
			expect(t, "merged tokens", got.get("metrics.request.num_generation_tokens").Int(), got.get("usage.completion_tokens").Int())
			expect(t, "usage chunks and ends", strings.Count(got.body, `"usage"`)+strings.Count(got.body, "[DONE]"), map[bool]int{false: 1, true: 2}[got.streamed()])
		}
	}
}

func TestAListSpreadsAndSamplesOfALongPromptStayTogether(t *testing.T) {
	t.Parallel()
	r := startRouter(t, "--per-request-spec-decode-metrics", "detailed")
	engines := []*engine{r.addEngine("a", sim.Config{NumSpeculativeTokens: 2}), r.addEngine("b", sim.Config{NumSpeculativeTokens: 4}), r.addEngine("c", sim.Config{})}
	// together holds the engines until all parts of the request are running.
	together := func(body string, parts int64) reply {
		for _, e := range engines {
			e.inject(`{"hold":true}`)
		}
		done := make(chan reply)
		go func() { done <- r.post(completionPath, body) }()
		await(t, func() error {
			return differs("running", engines[0].stat("running")+engines[1].stat("running")+engines[2].stat("running"), parts)
		})
		for _, e := range engines {
			e.inject("{}")
		}
		return (<-done).ok(t)
	}
	m := together(`{"prompt":["a","b","c","d","e","f"],"ignore_eos":true}`, 6).get("metrics")
	expect(t, "workers of a list", m.Get("routing.workers.#").Int(), 3)
	expect(t, "longest draft", m.Get("speculative_decoding.num_spec_tokens").Int(), 4)
	expect(t, "steps", m.Get("speculative_decoding.per_step_accepted.#").Int(), m.Get("speculative_decoding.num_spec_steps").Int())
	for field, counter := range speculationCounters {
		expect(t, field, m.Get("speculative_decoding."+field).Num, scrape(t, engines[0].url).sum(counter)+scrape(t, engines[1].url).sum(counter))
	}
	expect(t, "workers of n", together(completion(words(1000), `"n":8`), 8).get("metrics.routing.workers.#").Int(), 1)

	counted := r.scrape()
	expect(t, "prompts", counted.sum("vllm:request_params_n_count"), 7)
	expect(t, "sequences", counted.sum("vllm:request_params_n_sum"), 14)
	expect(t, "finished", counted.sum("vllm:request_success_total"), 14)
}

func TestAllPartsUseOneWeightsVersion(t *testing.T) {
	t.Parallel()
	r := startRouter(t)
	r.addEngine("old", sim.Config{}, "--weights-version", "old")
	r.addEngine("new", sim.Config{}, "--weights-version", "new")
	routing := r.post(completionPath, `{"prompt":["a","b","c","d","e","f"]}`).ok(t).get("metrics.routing")
	expect(t, "workers", routing.Get("workers").Raw, `["`+routing.Get("weights_version").Str+`"]`)
}

func TestARefusedPartRefusesTheRequestAndCancelsTheOthers(t *testing.T) {
	t.Parallel()
	r := startRouter(t, "--max-model-len", "100")
	e := r.addEngine("a", sim.Config{Instant: true})
	e.inject(`{"hold_after_tokens":2}`)
	for _, stream := range []string{`"stream":false`, `"stream":true`} {
		got := r.post(completionPath, fmt.Sprintf(`{"prompt":["a",%q,"b"],%s}`, words(100), stream))
		expect(t, "refusal", fmt.Sprint(got.status, " ", got.get("error.param")), "400 input_tokens")
		e.awaitStat("running", 0)
	}
	expect(t, "too many", r.post(completionPath, completion("a", `"n":1000000`)).status, 400)
	r.awaitIdle()
}

func TestBeamSearchPassesWhole(t *testing.T) {
	t.Parallel()
	r := startRouter(t)
	e := r.addEngine("a", sim.Config{Instant: true})
	body := completion("hi", `"n":3,"use_beam_search":true`)
	expect(t, "choices", r.post(completionPath, body).ok(t).get("choices.#").Int(), 3)
	expect(t, "the body at the engine", e.lastRequest(completionPath).body, body)
}

func TestAMalformedListIsLeftForTheEngineToRefuse(t *testing.T) {
	t.Parallel()
	r := startRouter(t)
	r.addEngine("a", sim.Config{Instant: true})
	for _, list := range []string{`["a" "b","c"]`, `["a",,"b"]`, `[["a","b"],"c"]`, `[["1","2"],["3"]]`} {
		expect(t, list, r.post(completionPath, `{"prompt":`+list+`}`).status, 400)
	}
}
