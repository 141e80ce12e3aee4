//go:build sglang

package e2e

import (
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/tidwall/gjson"
)

const (
	// sglangLimit follows from a cache of 256 tokens, while /v1/models says 2048.
	sglangLimit    = 251
	sglangAdminKey = "sk-admin"
)

func init() {
	patience = 10 * time.Minute
	httpClient.Timeout = patience
}

// startSGLang has a worker launch a real engine. It returns the engine's URL once
// that is ready, and the worker's router. An engine takes minutes to start, so
// SGLANG_URL can name one that is already running with these flags and those for
// statistics. There is then no router.
func startSGLang(t *testing.T) (url string, launcher *router) {
	t.Helper()
	if url = os.Getenv("SGLANG_URL"); url != "" {
		return url, nil
	}
	launcher = startRouter(t)
	worker := launcher.startWorker("launcher", "--", enginesDir+"/sglang.sh", "serve", gpt2Model,
		"--port", freePort(t), // so it gets no key, and the tests can call it
		"--context-length", "2048", "--max-total-tokens", "256", "--enable-response-store", "--admin-api-key", sglangAdminKey,
		"--max-running-requests", "1", "--enable-priority-scheduling", "--schedule-low-priority-values-first")
	worker.awaitLog("engine is ready")
	launcher.awaitState("launcher", "ready")
	return worker.awaitLog("listening").Get("engine_url").Str, launcher
}

// lastOfSGLang returns the value at a path in the last document that has one.
func lastOfSGLang(got reply, path string) (last gjson.Result) {
	for _, document := range got.documents() {
		if value := document.Get(path); value.Exists() {
			last = value
		}
	}
	return last
}

func TestSGLangFleet(t *testing.T) {
	url, launcher := startSGLang(t)
	fleet := func(t *testing.T, flags ...string) *router {
		r := startRouter(t, append(flags, "--policy", "round_robin")...)
		r.attach("sglang", url)
		return r
	}
	streams := []string{`"stream":false`, `"stream":true`}
	load := func(path string) int64 { return get(t, url+"/v1/loads?include=core").get("loads.0." + path).Int() }

	t.Run("text is the engine's own", func(t *testing.T) {
		r := fleet(t)
		expect(t, "the official client's texts", openAITexts(t, r.api, gpt2Model, travel), openAITexts(t, url, gpt2Model, travel))
		for path, request := range generationRoutes {
			for _, stream := range streams {
				expect(t, "the model of a request without one", r.post(path, request("hi", `"max_tokens":1`, stream)).ok(t).get("model").Str, gpt2Model)
			}
		}
	})

	t.Run("records", func(t *testing.T) { checkRecords(t, fleet(t)) })

	t.Run("aliases and usage", func(t *testing.T) {
		checkNamesAndUsage(t, url, true, ollamasOwnRoutes...)
	})

	t.Run("we add no difference", func(t *testing.T) {
		checkNoDifference(t, url, deliberateDifference{
			`"prompt":(\["a",""\]|\[\[64\],\[\]\]|\[-1\]|\[99999999\])`, killsEngine, "it checks neither the prompts of a list nor token ids",
		}, deliberateDifference{
			`^/v1/completions .* "max_tokens":null`, `^status 400 became 200`, "the worker names a budget to hold the request to the fleet limit",
		})
	})

	t.Run("the limit is the real one", func(t *testing.T) {
		r := fleet(t)
		expect(t, "limit", r.limit(), sglangLimit)
		expect(t, "the engine's own status at the limit", post(t, url+completionPath, completion(words(sglangLimit), `"max_tokens":1`)).status, 400)
		cases := limitCases(sglangLimit)
		for body := range cases {
			if strings.Contains(body, "truncate_prompt_tokens") {
				delete(cases, body) // only vLLM has that field
			}
		}
		checkLimitCases(r, cases, "sglang")
	})

	t.Run("chat is counted exactly", func(t *testing.T) {
		r := fleet(t)
		template := int(r.post(chatPath, chat(words(1), `"max_tokens":1`)).ok(t).get("usage.prompt_tokens").Int()) - 1
		for _, stream := range []string{`"stream":false`, withUsage} {
			got := r.post(chatPath, chat(words(sglangLimit-template-1), `"ignore_eos":true`, stream)).ok(t)
			expect(t, "usage", got.get("usage.[prompt_tokens,completion_tokens]").Raw, fmt.Sprintf("[%d,1]", sglangLimit-1))
			got = r.post(chatPath, chat(words(sglangLimit-template), stream))
			expect(t, "refusal", fmt.Sprint(got.status, " ", got.get("error.param")), "400 input_tokens")
		}
	})

	t.Run("the tokenizer answers as vLLM's does", func(t *testing.T) {
		r := fleet(t)
		expect(t, "/tokenize", r.post("/tokenize", completion("red green")).ok(t).get("[count,max_model_len,tokens,token_strs]").Raw,
			fmt.Sprintf("[2,%d,[445,4077],null]", sglangLimit))
		expect(t, "/detokenize", r.post("/detokenize", `{"tokens":[50256,445,4077]}`).ok(t).body, `{"prompt":"<|endoftext|>red green"}`)
	})

	t.Run("metrics come from the engine where it has them", func(t *testing.T) {
		r := fleet(t)
		const four = `"max_tokens":4,"ignore_eos":true`
		for asked, field := range map[bool]string{true: `"return_meta_info":true`, false: `"n":1`} {
			got := r.post(chatPath, chat("hi", four, field)).ok(t)
			checkMetrics(t, got, true, "none")
			expect(t, "meta_info is shown", strings.Contains(got.body, "meta_info"), asked)
		}
		for path, request := range generationRoutes {
			m := r.post(path, request("hi", four, withUsage)).ok(t).get("metrics")
			expect(t, "a stream's figures", m.Get("[routing.timing_source,queue_time_ms,speculative_decoding]").Raw, `["worker",null,null]`)
			expect(t, "a stream is timed", m.Get("time_to_first_token_ms").Num > 0, true)
		}
		m := r.post(completionPath, completion("hi", four)).ok(t).get("metrics")
		expect(t, "a completion's figures", m.Get("[time_to_first_token_ms,request.num_generation_tokens]").Raw, "[null,4]")
	})

	t.Run("every generating route obeys the limit", func(t *testing.T) {
		const limit = 40
		r := fleet(t, "--max-model-len", fmt.Sprint(limit))
		for _, stream := range streams {
			for _, c := range []struct{ path, body, total string }{
				{"/generate", `{"text":"%s","sampling_params":{"ignore_eos":true},%s}`, "meta_info.[prompt_tokens,completion_tokens]"},
				{"/v1/messages", `{"messages":[{"role":"user","content":"%s"}],"max_tokens":99,"temperature":0,%s}`, ""},
				{"/v1/responses", `{"input":"%s","temperature":0,%s}`, ""},
			} {
				refused := r.post(c.path, fmt.Sprintf(c.body, words(limit), stream))
				expect(t, c.path+" refuses", refused.status == 400 && strings.Contains(refused.body, "maximum context length is 40 tokens"), true)
				if c.total != "" {
					got := r.post(c.path, fmt.Sprintf(c.body, words(limit-3), stream)).ok(t)
					expect(t, c.path+"'s usage", got.get(c.total).Raw, "[37,3]")
					continue
				}
				got := r.post(c.path, fmt.Sprintf(c.body, words(limit-templateTokens-2), stream)).ok(t)
				output := lastOfSGLang(got, "usage.output_tokens").Int() + lastOfSGLang(got, "response.usage.output_tokens").Int()
				expect(t, c.path+"'s output with "+stream, output, 2)
			}
		}
	})

	t.Run("generate is the engine's own", func(t *testing.T) {
		r := fleet(t)
		for _, stream := range streams {
			body := `{"text":"red green","sampling_params":{"max_new_tokens":4,"temperature":0},` + stream + `}`
			expect(t, "text and ids", r.post("/generate", body).ok(t).get("[text,output_ids]").Raw, post(t, url+"/generate", body).ok(t).get("[text,output_ids]").Raw)
		}
	})

	t.Run("its own routes are relayed", func(t *testing.T) { checkSGLangsOwnRoutes(t, fleet(t), url) })

	t.Run("routes that the model cannot serve are not offered", func(t *testing.T) {
		expect(t, "status", fleet(t).post("/v1/embeddings", `{"input":"red"}`).status, http.StatusNotFound)
	})

	t.Run("a client that leaves stops the engine", func(t *testing.T) {
		r := fleet(t)
		for _, stream := range streams {
			await(t, func() error { return differs("running", load("num_running_reqs"), 0) })
			before := load("decode_moments.0")
			leave := begin(t, r.api+completionPath, completion("hi", `"max_tokens":240,"ignore_eos":true`, stream))
			await(t, func() error { return differs("running", load("num_running_reqs"), 1) })
			leave()
			await(t, func() error { return differs("running", load("num_running_reqs"), 0) })
			steps := load("decode_moments.0") - before
			if t.Logf("%s: %d steps", stream, steps); steps >= 230 {
				t.Errorf("the engine finished an abandoned answer in %d steps", steps)
			}
		}
		r.awaitIdle()
	})

	t.Run("a cut stream goes on with the uncut text", func(t *testing.T) {
		const base = `"temperature":0,"max_tokens":8,` + withUsage
		tally := killWorkerAtEveryCut(t, url, url, []cutCase{
			{chatPath, chat(travel, base), 2, 5}, {completionPath, completion("Scientists announced on Monday that", base), 1, 2},
		})
		expect(t, "streams that went on", tally.sameText, 6)
	})

	t.Run("a chat whose ids replace its messages repeats nothing", func(t *testing.T) {
		ids := post(t, url+"/tokenize", chat(travel)).ok(t).get("tokens").Raw
		tally := killWorkerAtEveryCut(t, url, url, []cutCase{{chatPath, chat("unread", `"input_ids":`+ids, `"temperature":0,"max_tokens":8`, withUsage), 3, 3}})
		expect(t, "streams that went on by a second run", tally.sameText, 1)
	})

	t.Run("keys do not share a cache", func(t *testing.T) {
		checkSaltsKeepCachesApart(t, url, func(call func() reply) int64 {
			const counter = "sglang:cached_tokens_total"
			before := scrape(t, url).sum(counter)
			// A response is counted by a trial, so the engine's counter also has the hits on what that cached.
			if cached := call().get("usage.input_tokens_details.cached_tokens"); cached.Exists() {
				return cached.Int()
			}
			return int64(scrape(t, url).sum(counter) - before)
		}, chatPath, completionPath, responsesPath, messagesPath, "/generate", "/invocations")
		r, _ := startKeyedFleet(t, url)
		score := fmt.Sprintf(`{"query":%q,"items":["a"],"label_token_ids":[1,2]}`, words(20))
		r.post("/v1/score", score, bearer("bob")...).refused(t, 400, "--disable-radix-cache")
		alone := startRouter(t, "--api-key", "only")
		alone.attach("a", url)
		alone.post("/v1/score", score, bearer("only")...).ok(t)
	})

	t.Run("a key's priority is capped", func(t *testing.T) {
		checkPriorityIsCapped(t, url, func() (running, waiting int64) { return load("num_running_reqs"), load("num_waiting_reqs") }, `"priority":-9`)
	})

	t.Run("a key owns its responses", func(t *testing.T) { checkResponsesAreOwned(t, url) })

	t.Run("steering needs the admin key, which a launching worker finds", func(t *testing.T) {
		expectIn(t, fleet(t).steer("pause").get("results.0.error").Str, "--admin-api-key")
		if launcher == nil {
			t.Skip("SGLANG_URL names an engine that no worker has launched")
		}
		launcher.steer("resume").ok(t)
	})

	// This comes last, since it changes the engine.
	t.Run("it is steered", func(t *testing.T) {
		r, name := checkSteering(t, steeredEngine{
			url: url, model: gpt2Model, key: sglangAdminKey, room: 100, // more would push the cached prompt out
			aborts:         []string{"abort", "pause", `update_weight_version {"new_version":"step-0"}`},
			isBusy:         func() bool { return load("num_running_reqs") > 0 },
			standsStill:    func() bool { return get(t, url+"/ready").status == http.StatusServiceUnavailable },
			weightsVersion: func() string { return get(t, url+"/model_info").get("weight_version").Str },
		})
		r.steer("update_weight_version", `{"new_version":"step-2"}`).ok(t)
		await(t, func() error {
			return differs("the version is shown", strings.HasSuffix(r.worker(name).Get("weights_version").Str, "@step-2"), true)
		})
		r.steer("pause").ok(t)
		post(t, url+"/continue_generation", "{}", bearer(sglangAdminKey)...).ok(t)
		r.awaitPause(name, "")
	})
}
