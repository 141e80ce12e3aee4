//go:build vllm

package e2e

import (
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/responses"
	"github.com/tidwall/gjson"
)

const (
	vllmModel  = "HuggingFaceTB/SmolLM2-135M-Instruct"
	ngram      = `{"method":"ngram","num_speculative_tokens":3,"prompt_lookup_min":1,"prompt_lookup_max":3}`
	repetitive = "red green blue red green blue red green blue red"
)

func init() {
	patience = 10 * time.Minute
	httpClient.Timeout = patience
}

// startVLLM returns the URL of a real engine, which awaitEngines waits for. An
// engine takes over a minute to start, so the variable can name one that is
// already running with these flags.
func startVLLM(t *testing.T, variable, frontend string, flags ...string) string {
	t.Helper()
	if url := os.Getenv(variable); url != "" {
		return url
	}
	port := freePort(t)
	startProgram(t, vllmScript, append([]string{frontend, "--port", port}, flags...)...)
	return "http://127.0.0.1:" + port
}

var pythonFlags = []string{
	"--max-model-len", "4096", "--enable-prompt-tokens-details", "--enable-per-request-metrics",
	"--per-request-spec-decode-metrics", "detailed", "--speculative-config", ngram,
}

func startPythonVLLM(t *testing.T) string {
	return startVLLM(t, "VLLM_PYTHON_URL", "python", pythonFlags...)
}

func startRustVLLM(t *testing.T) string {
	return startVLLM(t, "VLLM_RUST_URL", "rust", "--max-model-len", "2048")
}

func awaitEngines(t *testing.T, urls ...string) {
	t.Helper()
	for _, url := range urls {
		await(t, func() error {
			got, _ := call(t.Context(), http.MethodGet, url+"/health", "")
			return differs(url+"/health", got.status, http.StatusOK)
		})
	}
}

// TestVLLMFleet runs a Python-frontend engine at 4096 and a Rust-frontend engine at 2048.
func TestVLLMFleet(t *testing.T) {
	python, rust := startPythonVLLM(t), startRustVLLM(t)
	awaitEngines(t, python, rust)
	both := func(t *testing.T, flags ...string) (r *router, small *process) {
		r = startRouter(t, append(flags, "--policy", "round_robin")...)
		r.attach("python", python)
		return r, r.attach("rust", rust)
	}

	t.Run("text is the engine's own", func(t *testing.T) {
		r, _ := both(t)
		const prompt = "Write a numbered list of cities.\n"
		direct := map[string]string{"python": python, "rust": rust}
		for path, request := range generationRoutes {
			for _, stream := range []string{`"stream":false`, `"stream":true`} {
				body := request(prompt, `"temperature":0,"max_tokens":8`, stream)
				for _, got := range onEveryWorker(r, path, body, "python", "rust") {
					expect(t, path+" on "+got.worker(), got.ok(t).text(), post(t, direct[got.worker()]+path, body).ok(t).text())
				}
			}
		}
		expect(t, "the official client's texts", openAITexts(t, r.api, vllmModel, prompt), openAITexts(t, python, vllmModel, prompt))
	})

	t.Run("the limit is the smaller engine's until it leaves", func(t *testing.T) {
		r, small := both(t)
		expect(t, "limit", r.limit(), 2048)
		checkRefusalsAreTheSame(r, 2048, "python", "rust")
		small.stop()
		r.awaitState("rust", "")
		expect(t, "limit", r.limit(), 4096)
		expect(t, "prompt tokens", r.post(completionPath, completion(words(2500), `"max_tokens":1`)).ok(t).get("usage.prompt_tokens").Int(), 2500)
	})

	t.Run("the outcome at the limit is the same on both", func(t *testing.T) {
		r, _ := both(t)
		checkLimitCases(r, limitCases(2048), "python", "rust")
	})

	t.Run("metrics switch independently and add up", func(t *testing.T) {
		for _, c := range metricsSwitches {
			r := startRouter(t, c.flags...)
			r.attach("python", python)
			before := scrape(t, python)
			var replies []reply
			for path, request := range generationRoutes {
				for _, stream := range []string{`"stream":false`, withUsage} {
					got := r.post(path, request(repetitive, `"temperature":0,"max_tokens":10,"ignore_eos":true`, stream)).ok(t)
					checkMetrics(t, got, c.timing, c.speculation)
					replies = append(replies, got)
				}
			}
			if c.speculation != "none" {
				checkSpeculationAddsUp(t, python, before, replies)
			}
		}
	})

	t.Run("the worker times the Rust frontend", func(t *testing.T) {
		r := startRouter(t)
		r.attach("rust", rust)
		checkTimedByWorker(t, r)
	})

	t.Run("bounds are spelled as the engine spells them", func(t *testing.T) {
		r := startRouter(t, "--policy", "round_robin")
		r.attach("python", python)
		own := scrape(t, python)
		for _, accept := range acceptedFormats {
			for _, histogram := range tokenHistograms {
				expect(t, histogram+" as "+accept, scrape(t, r.api, "Accept", accept).bounds(histogram), own.bounds(histogram))
			}
		}
		t.Log(own.bounds(tokenHistograms[0]))
	})

	t.Run("responses", func(t *testing.T) {
		r, _ := both(t)
		peer := r.startPeer()
		peer.awaitState("python", "ready")
		params := responseParams(vllmModel, "Name a city.")
		params.MaxOutputTokens, params.Temperature = openai.Int(6), openai.Float(0)
		made, err := openAI(r.api).Responses.New(t.Context(), params)
		if err != nil {
			t.Fatal(err)
		}
		expect(t, "metrics", gjson.Get(made.RawJSON(), "metrics.routing.[workers,timing_source]").Raw, `[["python"],"engine"]`)
		streamed := r.post(responsesPath, `{"input":"Name a city.","max_output_tokens":6,"temperature":0,"stream":true}`).ok(t)
		expect(t, "streamed text", streamed.get("response.output.0.content.0.text").Str, made.OutputText())
		expect(t, "streamed metrics", streamed.get("response.metrics.routing.timing_source").Str, "engine")

		fetched, err := openAI(peer.api).Responses.Get(t.Context(), made.ID, responses.ResponseGetParams{})
		if err != nil || fetched.OutputText() != made.OutputText() {
			t.Errorf("fetched %v, %v", fetched, err)
		}
		params.PreviousResponseID = openai.String(made.ID)
		followUp, err := openAI(peer.api).Responses.New(t.Context(), params)
		if err != nil || followUp.Usage.InputTokens <= made.Usage.TotalTokens {
			t.Errorf("the follow-up lacks its history: %v, %v", followUp, err)
		}
		background := r.post(responsesPath, `{"input":"Count.","background":true,"ignore_eos":true,"max_output_tokens":500}`).ok(t).get("id").Str
		expect(t, "a cancel", peer.post(responsesPath+"/"+background+"/cancel", "").ok(t).get("status").Str, "cancelled")
	})

	t.Run("a key owns its responses", func(t *testing.T) { checkResponsesAreOwned(t, python) })

	t.Run("keys do not share a cache", func(t *testing.T) {
		for url, paths := range map[string][]string{
			python: {chatPath, completionPath, responsesPath, messagesPath, tokensPath},
			rust:   {chatPath, completionPath, tokensPath},
		} {
			checkSaltsKeepCachesApart(t, url, func(call func() reply) int64 {
				before := scrape(t, url)
				call()
				grown := func(counter string) float64 { return scrape(t, url).sum(counter) - before.sum(counter) }
				await(t, func() error { return differs("counted", grown("vllm:prefix_cache_queries_total") > 0, true) })
				return int64(grown("vllm:prefix_cache_hits_total"))
			}, paths...)
		}
	})

	t.Run("messages", func(t *testing.T) {
		r, _ := both(t)
		expect(t, "answers", fmt.Sprintln(anthropicTexts(t, r.api, vllmModel, "Name a city.")), fmt.Sprintln(anthropicTexts(t, python, vllmModel, "Name a city.")))
	})

	t.Run("token ids in and out", func(t *testing.T) {
		r, _ := both(t)
		ids := r.post("/tokenize", completion(repetitive)).get("tokens").Raw
		for _, stream := range []string{`"stream":false`, withUsage} {
			body := `{"token_ids":` + ids + `,"sampling_params":{"temperature":0,"max_tokens":8},` + stream + `}`
			for _, got := range onEveryWorker(r, tokensPath, body, "python", "rust") {
				expect(t, "finish on "+got.worker(), got.ok(t).finish(), "length")
				expect(t, "routing on "+got.worker(), got.get("metrics.routing.workers.0").Str, got.worker())
				expect(t, "speculation on "+got.worker(), got.get("metrics.speculative_decoding.num_spec_steps").Int() > 0, got.worker() == "python")
			}
		}
	})

	t.Run("the other generating routes obey the limit", func(t *testing.T) {
		r := startRouter(t, "--max-model-len", "64")
		r.attach("python", python)
		for path, body := range map[string]func(tokens int) string{
			responsesPath: func(n int) string { return fmt.Sprintf(`{"input":%q,"ignore_eos":true}`, words(n-30)) },
			messagesPath: func(n int) string {
				return chat(words(n-30), `"max_tokens":50,"temperature":0,"model":"`+vllmModel+`"`)
			},
			tokensPath: func(n int) string {
				return `{"token_ids":[` + strings.Repeat("500,", n-1) + `500],"sampling_params":{"ignore_eos":true}}`
			},
		} {
			expect(t, path+" with a long prompt", r.post(path, body(70)).get("error.param").Str, "input_tokens")
			got := r.post(path, body(61)).ok(t)
			total := got.get("usage.input_tokens").Int() + got.get("usage.output_tokens").Int() + got.get("usage.prompt_tokens").Int() + got.get("usage.completion_tokens").Int()
			expect(t, path+"'s total", total, 64)
		}
	})

	t.Run("a client that leaves stops the engine", func(t *testing.T) {
		for name, url := range map[string]string{"python": python, "rust": rust} {
			r := startRouter(t)
			r.attach(name, url)
			for _, stream := range []string{`"stream":false`, `"stream":true`} {
				before := scrape(t, url).sum("vllm:generation_tokens_total")
				leave := begin(t, r.api+chatPath, chat("hi", `"max_tokens":1000,"ignore_eos":true`, stream))
				await(t, func() error { return differs("running", scrape(t, url).sum("vllm:num_requests_running"), 1) })
				leave()
				await(t, func() error { return differs("running", scrape(t, url).sum("vllm:num_requests_running"), 0) })
				if made := scrape(t, url).sum("vllm:generation_tokens_total") - before; made >= 1000 {
					t.Errorf("%s finished an abandoned answer of %v tokens", name, made)
				}
			}
		}
	})
}
