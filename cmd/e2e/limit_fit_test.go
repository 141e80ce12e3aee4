package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"flotilla/worker/sim"
)

const (
	// endlessly makes an answer go on until a limit stops it, and the same on each run.
	endlessly = `"ignore_eos":true,"temperature":0`
	streaming = `"stream":true`
)

// startFitRouter returns a router that offers each request to the workers in turn.
func startFitRouter(t *testing.T, flags ...string) *router {
	t.Helper()
	return startRouter(t, append([]string{"--length-policy", "fit", "--policy", "round_robin", "--max-attempts", "1"}, flags...)...)
}

func (r *router) attempts(outcome string) float64 {
	return r.scrape().sum("flotilla_attempts_total", fmt.Sprintf("outcome=%q", outcome))
}

// gist is all of a reply that must not depend on its worker.
func (r reply) gist(path string) string {
	switch {
	case r.status != http.StatusOK:
		return fmt.Sprint(r.status, r.body)
	case path == chatPath || path == completionPath:
		first, firstFinish := r.choice(0)
		second, secondFinish := r.choice(1)
		return fmt.Sprint(r.get("[error,usage.prompt_tokens,usage.completion_tokens]").Raw, firstFinish, secondFinish, first, second)
	case r.streamed():
		return fmt.Sprint(r.accumulate(path))
	}
	input := r.get("usage.input_tokens").Int() + r.get("usage.cache_read_input_tokens").Int() + r.get("usage.cache_creation_input_tokens").Int()
	return fmt.Sprint(input, r.get("[status,stop_reason,usage.output_tokens,usage.prompt_tokens,input_tokens,count,max_model_len,content.#.text,output.#.content.#.text]").Raw)
}

// fitCase is a request, and what the worker "small" does with it when its turn comes.
type fitCase struct{ name, path, body, small string }

const (
	serves    = "serves it"
	isSpared  = "is not asked"
	handsBack = "hands it back"
	begins    = "begins the stream"
)

// checkFit requires of each case the reply of a fleet that has only the large worker.
func checkFit(r, largeAlone *router, cases []fitCase) {
	r.t.Helper()
	for _, c := range cases {
		want, outgrown := largeAlone.post(c.path, c.body).gist(c.path), r.attempts("outgrown")
		resumed, did := r.scrape().sum("flotilla_resumed_streams_total"), isSpared
		for range 2 {
			got := r.post(c.path, c.body)
			if expect(r.t, c.name, got.gist(c.path), want); got.worker() == "small" {
				did = serves
			}
		}
		if r.scrape().sum("flotilla_resumed_streams_total") > resumed {
			did = begins
		} else if r.attempts("outgrown") > outgrown {
			did = handsBack
		}
		expect(r.t, c.name+": the small worker", did, c.small)
	}
	for _, outcome := range []string{"failed", "crashed", "declined", "unsafe"} {
		expect(r.t, outcome+" attempts", r.attempts(outcome), 0)
	}
}

// dense returns a text of at least n tokens that a router takes for far fewer.
func dense(n int) string { return strings.Repeat("~!", (n+1)/2) }

// fitCases hold for a small worker of 512 tokens and a large one of 576 to 1,024, and need few tokens of a real engine.
func fitCases() []fitCase {
	nearlyFull := dense(470) + " Once upon a time"
	return []fitCase{
		{"a short completion", completionPath, completion("Once", endlessly, `"max_tokens":8`), serves},
		{"a short stream", chatPath, chat("hi", endlessly, `"max_tokens":8`, withUsage), serves},
		{"a long prompt", completionPath, completion(words(530), endlessly, `"max_tokens":8`), isSpared},
		{"a large budget", chatPath, chat(words(450), endlessly, `"max_tokens":70`, withUsage), isSpared},
		{"a prompt over the largest limit", completionPath, completion(words(1100)), isSpared},
		{"a prompt that looks short", completionPath, completion(dense(530), endlessly, `"max_tokens":8`), handsBack},
		{"a budget that looks small enough", completionPath, completion(nearlyFull, endlessly, `"max_tokens":50`, withUsage), handsBack},
		{"a reply without a budget", chatPath, chat(nearlyFull, endlessly), handsBack},
		{"a stream without a budget", chatPath, chat(nearlyFull, endlessly, withUsage), begins},
		{"a stream that cannot be resumed", chatPath, chat(nearlyFull, endlessly, `"logprobs":true`, withUsage), handsBack},
	}
}

func TestUnderFitEveryAnswerIsTheLargestWorkers(t *testing.T) {
	t.Parallel()
	for name, small := range map[string]struct {
		config sim.Config
		flags  []string
	}{
		"by its engine":  {sim.Config{Instant: true, MaxModelLen: 512}, nil},
		"by its setting": {sim.Config{Instant: true, MaxModelLen: 4096}, []string{"--max-model-len", "512"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r, largeAlone := startFitRouter(t), startRouter(t)
			r.addEngine("small", small.config, small.flags...)
			largeAlone.attach("large", r.addEngine("large", sim.Config{Instant: true, MaxModelLen: 768}).url)
			expect(t, "limit", r.limit(), 768)
			ids := func(n int) string { return `"prompt":[` + strings.Repeat("104,", n-1) + `104]` }
			response := func(fields ...string) string { return `{"input":"hi",` + strings.Join(fields, ",") + `}` }
			checkFit(r, largeAlone, append(fitCases(), []fitCase{
				{"a chat that ends by itself", chatPath, chat("hi", `"temperature":0,"stop":" "`, withUsage), serves},
				{"an engine's default budget", completionPath, completion("Once", endlessly, `"echo":true`, withUsage), serves},
				{"a budget that just fits", completionPath, `{` + ids(500) + `,"max_tokens":12,` + endlessly + `}`, serves},
				{"a budget that just does not", completionPath, `{` + ids(500) + `,"max_tokens":13,` + endlessly + `}`, isSpared},
				{"a stream without usage", chatPath, chat("hi", endlessly, streaming), begins},
				{"a seeded stream", chatPath, chat("hi", `"ignore_eos":true,"seed":7`, withUsage), handsBack},
				{"min_tokens", chatPath, chat("hi", `"temperature":0,"min_tokens":700`, withUsage), begins},
				{"two samples", chatPath, chat("hi", endlessly, `"n":2`), handsBack},
				{"two streams", chatPath, chat("hi", endlessly, `"n":2`, withUsage), begins},
				{"a list", completionPath, fmt.Sprintf(`{"prompt":["a",%q],"max_tokens":4,%s}`, dense(600), endlessly), handsBack},
				{"truncation to the limit", completionPath, completion(dense(1200), endlessly, `"truncate_prompt_tokens":-1,"max_tokens":1`), handsBack},
				{"truncation to what fits", completionPath, completion(words(900), endlessly, `"truncate_prompt_tokens":20,"max_tokens":4`), serves},
				{"a short message", messagesPath, chat("hi", `"temperature":0,"max_tokens":8`, streaming), serves},
				{"a message that looks short", messagesPath, chat(dense(600), `"temperature":0,"max_tokens":8`, streaming), handsBack},
				{"a short response", responsesPath, response(`"temperature":0,"max_output_tokens":8`), serves},
				{"a response without a budget", responsesPath, response(endlessly), handsBack},
				{"a stream of a response without a budget", responsesPath, response(endlessly, streaming), begins},
				{"tokenizing", "/tokenize", completion(words(700)), serves},
			}...))
		})
	}
}

func TestUnderFitASampledStreamBeginsOnlyWhereItCanGoOn(t *testing.T) {
	t.Parallel()
	const tools = `"tools":[{"type":"function","function":{"name":"f"}}]`
	for name, c := range map[string]struct {
		small, large sim.Config
		flag, fields string
		resumed      float64
	}{
		"alike":                              {fields: withUsage, resumed: 1},
		"both without the plugin":            {small: sim.Config{DisablePlugin: true}, large: sim.Config{DisablePlugin: true}, fields: withUsage, resumed: 1},
		"tools without the plugin":           {small: sim.Config{DisablePlugin: true}, large: sim.Config{DisablePlugin: true}, fields: withUsage + `,"tool_choice":"none",` + tools},
		"a further gap":                      {large: sim.Config{DisablePlugin: true}, fields: withUsage},
		"other weights":                      {large: sim.Config{Weights: "other"}, fields: withUsage},
		"samples on other weights":           {large: sim.Config{Weights: "other"}, fields: withUsage + `,"n":2`},
		"an open message without the plugin": {small: sim.Config{DisablePlugin: true}, large: sim.Config{DisablePlugin: true}, fields: withUsage + `,"add_generation_prompt":false`},
		"no resuming":                        {flag: "--no-resume-streams", fields: withUsage},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := startFitRouter(t, strings.Fields(c.flag)...)
			c.small.Instant, c.small.MaxModelLen, c.large.Instant, c.large.MaxModelLen = true, 512, true, 1024
			r.addEngine("small", c.small)
			r.addEngine("large", c.large)
			for r.attempts("outgrown") == 0 && r.attempts("served") < 8 {
				usage := r.post(chatPath, chat("hi", `"ignore_eos":true`, c.fields)).ok(t).get("usage")
				samples := int64(1 + strings.Count(c.fields, `"n":2`))
				expect(t, "tokens of each sequence", usage.Get("prompt_tokens").Int()+usage.Get("completion_tokens").Int()/samples, 1024)
			}
			expect(t, "the small worker was asked", r.attempts("outgrown") > 0, true)
			expect(t, "resumed streams", r.scrape().sum("flotilla_resumed_streams_total"), c.resumed)
		})
	}
}

func TestUnderFitTheLargeEnginesDefaultBudgetHolds(t *testing.T) {
	t.Parallel()
	r := startFitRouter(t)
	r.addEngine("small", sim.Config{Instant: true, MaxModelLen: 512, DefaultMaxTokens: 700})
	r.addEngine("large", sim.Config{Instant: true, MaxModelLen: 1024, DefaultMaxTokens: 700})
	for range 2 {
		expect(t, "output", r.post(chatPath, chat("hi", endlessly, withUsage)).get("usage.completion_tokens").Int(), 700)
	}
	expect(t, "a stream has moved", r.scrape().sum("flotilla_resumed_streams_total") > 0, true)
}

func TestUnderFitInputsAreNotCutToASmallWorkersLimit(t *testing.T) {
	t.Parallel()
	r := startFitRouter(t)
	r.addReranker("small", 256)
	r.addReranker("large", 1024)
	// The empty documents make the mean look short.
	rerank := func(tokens int, field string) string {
		return fmt.Sprintf(`{"query":"","documents":[%q,"","","","","","",""]%s}`, words(tokens), field)
	}
	const templates = 8 * 30
	for body, want := range map[string]int64{
		rerank(100, ""): 100 + templates, rerank(600, ""): 600 + templates, rerank(100, `,"padding":"max_length"`): 1024,
		rerank(600, `,"truncate_prompt_tokens":-1`): 600 + templates, rerank(600, `,"truncate_prompt_tokens":130`): 100 + templates,
	} {
		for range 2 {
			expect(t, strings.ReplaceAll(body, " word", ""), r.post("/rerank", body).ok(t).get("usage.prompt_tokens").Int(), want)
		}
	}
	expect(t, "calls that were handed back", r.attempts("outgrown") >= 3, true)
	r.post("/rerank", rerank(1100, "")).refused(t, 400, "maximum context length is 1024 tokens")
}

func TestUnderFitAnInputIsNotTakenInPiecesByASmallWorker(t *testing.T) {
	t.Parallel()
	r := startFitRouter(t)
	for name, limit := range map[string]int{"small": 256, "large": 1024} {
		// As with vLLM's chunked processing, no input is too long for it.
		e := startEngine(t, sim.Config{Instant: true, MaxModelLen: limit})
		e.override("/v1/embeddings", func(w http.ResponseWriter, request *http.Request) {
			tokens := 1 + strings.Count(textOfBody(request), " word")
			answer(200, "application/json", fmt.Sprintf(`{"data":[{}],"usage":{"prompt_tokens":%d}}`, tokens))(w, request)
		})
		r.attach(name, e.url)
	}
	workers := func(inputs ...string) (names []string) {
		for range 2 {
			names = append(names, r.post("/v1/embeddings", `{"input":["`+strings.Join(inputs, `","`)+`"]}`).ok(t).worker())
		}
		return names
	}
	short := slices.Repeat([]string{words(20)}, 30)
	expect(t, "many short inputs use the small worker", slices.Contains(workers(short...), "small"), true)
	expect(t, "the workers of a long one among them", fmt.Sprint(workers(append(short, words(600))...)), "[large large]")
}

func TestUnderFitAStreamedListIsNotBoundToASmallWorkersWeights(t *testing.T) {
	t.Parallel()
	r := startFitRouter(t)
	r.addEngine("small", sim.Config{Instant: true, MaxModelLen: 512, Weights: "other"})
	r.addEngine("large", sim.Config{Instant: true, MaxModelLen: 1024})
	// The longer text goes first, and has fewer tokens.
	body := fmt.Sprintf(`{"prompt":[%q,%q],"max_tokens":4,%s,%s}`, words(200), dense(600), endlessly, withUsage)
	for range 4 {
		expect(t, "tokens", r.post(completionPath, body).ok(t).get("usage.completion_tokens").Int(), 8)
	}
}

func TestUnderFitARouteThatIsNotReadGoesToItsLargestWorkers(t *testing.T) {
	t.Parallel()
	r := startFitRouter(t, "--allow-route", "/v1/audio/speech")
	for name, limit := range map[string]int{"small": 512, "large": 1024} {
		r.addEngine(name, sim.Config{Instant: true, MaxModelLen: limit}).override("/v1/audio/speech", answer(200, "audio/wav", "RIFF"))
	}
	for range 3 {
		expect(t, "worker", r.post("/v1/audio/speech", `{}`).ok(t).worker(), "large")
	}
}

func TestUnderFitAnEstimateRefusesNothing(t *testing.T) {
	t.Parallel()
	r := startFitRouter(t, "--no-worker-timeout", "100ms")
	r.addEngine("small", sim.Config{Instant: true, MaxModelLen: 512})
	large := r.addEngine("large", sim.Config{Instant: true, MaxModelLen: 1024})
	r.post(completionPath, completion(words(1000), `"max_tokens":1`)).ok(t) // it looks too long for both
	looksTooLong := completion(words(500), `"max_tokens":1`)
	expect(t, "worker", r.post(completionPath, looksTooLong).ok(t).worker(), "large")

	large.crash()
	r.awaitState("large", "unhealthy")
	expect(t, "limit", r.limit(), 1024)
	expect(t, "worker", r.post(completionPath, looksTooLong).ok(t).worker(), "small")
	r.post(chatPath, chat("hi", `"stop":" "`, withUsage)).ok(t)
	r.post(completionPath, completion(words(700))).refused(t, 503, "No worker became ready")
	r.post(chatPath, chat("hi", endlessly)).refused(t, 503, "No worker became ready")
}

func TestUnderFitAnAnswerWhoseLargeWorkerHasLeftEndsWithAnError(t *testing.T) {
	t.Parallel()
	for name, fields := range map[string]string{"streamed": withUsage, "whole": `"stream":false`} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := startFitRouter(t)
			small := r.addEngine("small", sim.Config{Instant: true, MaxModelLen: 512})
			large := r.addEngine("large", sim.Config{Instant: true, MaxModelLen: 1024})
			r.post(completionPath, completion(words(700))).ok(t) // so that it is the small one's turn
			small.inject(`{"hold":true}`)
			replies := make(chan reply)
			go func() { replies <- r.post(chatPath, chat("hi", endlessly, fields)) }()
			await(t, func() error { return differs("calls on the small worker", r.worker("small").Get("in_flight").Int(), 1) })
			large.worker.stop()
			r.awaitState("large", "")
			expect(t, "limit", r.limit(), 512)
			small.inject(`{}`)
			got := <-replies
			expect(t, "finish", got.finish(), "")
			expect(t, "error", got.get("error.message").Str, "The workers that this request needs have left the fleet. Try again.")
			expect(t, "a later answer's tokens", r.post(chatPath, chat("hi", endlessly, fields)).get("usage.total_tokens").Int(), 512)
		})
	}
}

func TestUnderFitAStreamOutlastsItsLargeWorkerOnASmallOne(t *testing.T) {
	t.Parallel()
	r := startFitRouter(t, "--max-attempts", "2", "--no-worker-timeout", "1h")
	r.addEngine("small", sim.Config{Instant: true, MaxModelLen: 512})
	large := r.addEngine("large", sim.Config{Instant: true, MaxModelLen: 1024})
	body := chat("hi", endlessly, `"max_tokens":900`, withUsage)
	want := r.post(chatPath, body).ok(t).gist(chatPath)
	large.inject(`{"hold_after_tokens":20}`)
	stream := openStream(t, r.api+chatPath, body)
	stream.until(`"content":" `)
	large.crash()
	await(t, func() error { return differs("calls that were handed back", r.attempts("outgrown"), 1) })
	r.addEngine("next", sim.Config{Instant: true, MaxModelLen: 2048})
	expect(t, "the answer", stream.rest().gist(chatPath), want)
}

func TestRoutersWithBothLengthPoliciesShareWorkers(t *testing.T) {
	t.Parallel()
	fit := startFitRouter(t)
	least := fit.startPeer("--policy", "round_robin")
	for name, limit := range map[string]int{"small": 512, "large": 5000} {
		fit.addEngine(name, sim.Config{Instant: true, MaxModelLen: limit})
		least.awaitState(name, "ready")
	}
	for r, want := range map[*router]struct{ status, bound string }{fit: {`["fit",5000,"large"]`, " 5000.0 +Inf"}, least: {`["min",512,"small"]`, " 500.0 +Inf"}} {
		expect(t, "status", r.inStatus("[length_policy,models.0.max_model_len,models.0.limited_by]"), want.status)
		for range 2 {
			expect(t, "tokens", r.post(chatPath, chat("hi", endlessly)).get("usage.total_tokens").Int(), r.limit())
		}
		for _, histogram := range tokenHistograms {
			if bounds := r.scrape().bounds(histogram, `engine="large"`); !strings.HasSuffix(bounds, want.bound) {
				t.Errorf("the bounds of %s are %s", histogram, bounds)
			}
		}
	}
}

func TestUnderFitAStoredConversationBeginsOnALargeWorker(t *testing.T) {
	t.Parallel()
	r := startFitRouter(t)
	for name, limit := range map[string]int{"small": 512, "large": 1024} {
		e := startEngine(t, sim.Config{Instant: true, MaxModelLen: limit})
		// An engine with a store looks for the id before it refuses `background`.
		e.override(responsesPath, func(w http.ResponseWriter, request *http.Request) {
			if strings.Contains(e.lastRequest(responsesPath).body, `"background"`) {
				answer(404, "application/json", `{"error":{"message":"not found","param":"response_id"}}`)(w, request)
			} else {
				e.simulator.ServeHTTP(w, request)
			}
		})
		r.attach(name, e.url)
	}
	for range 2 {
		expect(t, "worker", r.post(responsesPath, `{"input":"hi","max_output_tokens":4}`).ok(t).worker(), "large")
	}
	expect(t, "the worker of one that is not stored", r.post(responsesPath, `{"input":"hi","max_output_tokens":4,"store":false}`).ok(t).worker(), "small")
}

func TestUnderFitAConversationOnASmallWorkerIsToldWhyATurnIsRefused(t *testing.T) {
	t.Parallel()
	r := startFitRouter(t)
	small := r.addEngineWith("small", storingEngine, "--max-model-len", "512")
	id := r.post(responsesPath, `{"input":"hi"}`).ok(t).get("id").Str
	r.addEngineWith("large", storingEngine, "--max-model-len", "1024")
	turn := func(input, fields string) reply {
		return r.post(responsesPath, fmt.Sprintf(`{"input":%q,"previous_response_id":%q%s}`, input, id, fields))
	}
	expect(t, "worker", turn("and", "").ok(t).worker(), "small")
	turn(words(600), "").refused(t, 400, "has outgrown the limit of 512 tokens")
	turn("and", `,"background":true`).refused(t, 400, "Set a `max_output_tokens`")
	small.override(responsesPath, answer(404, "application/json", `{"error":{"message":"It is forgotten.","type":"NotFoundError","param":null,"code":404}}`))
	turn("and", "").refused(t, 404, "It is forgotten.")
}
