package e2e

import (
	"net/http"
	"strings"
	"testing"

	"flotilla/worker/sim"
)

// startPlainEngine starts a server with nothing but OpenAI's model list, chat and completions.
func startPlainEngine(t *testing.T, limit int) *engine {
	t.Helper()
	e := startEngine(t, sim.Config{Instant: true, Model: "plain", MaxModelLen: limit, DisableLogStats: true})
	e.override("/v1/models", answer(http.StatusOK, "application/json", `{"data":[{"id":"plain","owned_by":"acme"}]}`))
	for _, path := range []string{"/health", "/version", "/metrics", "/tokenize", "/detokenize"} {
		e.override(path, http.NotFound)
	}
	return e
}

func TestAPlainEngineServesUnderItsStatedLimit(t *testing.T) {
	t.Parallel()
	r := startRouter(t)
	e := startPlainEngine(t, 256)
	r.attach("plain", e.url, "--max-model-len", "256")
	expect(t, "limit", r.limit(), 256)
	expect(t, "the official client's texts", openAITexts(t, r.api, "plain", "hi"), openAITexts(t, e.url, "plain", "hi"))
	checkTimedByWorker(t, r)
	expect(t, "status of a route that it lacks", r.post("/tokenize", completion("hi")).status, http.StatusNotFound)
	e.crash()
	r.awaitState("plain", "unhealthy")
}

func TestPlainEnginesHaveTheSameOutcomeAtTheLimit(t *testing.T) {
	t.Parallel()
	r := startRouter(t, "--policy", "round_robin")
	r.attach("small", startPlainEngine(t, 256).url, "--max-model-len", "256")
	r.attach("large", startPlainEngine(t, 4096).url, "--max-model-len", "4096")
	cases := limitCases(256)
	for body := range cases {
		if strings.Contains(body, "truncate_prompt_tokens") {
			delete(cases, body) // not part of OpenAI's API
		}
	}
	checkLimitCases(r, cases, "small", "large")
	for _, got := range onEveryWorker(r, chatPath, chat("hi", `"ignore_eos":true`), "small", "large") {
		expect(t, "a chat's total on "+got.worker(), got.get("usage.total_tokens").Int(), 256)
	}
}

func TestAPlainEngineWithoutALimitNamesTheFlag(t *testing.T) {
	t.Parallel()
	worker := startRouter(t).startWorker("plain", "--engine-url", startPlainEngine(t, 256).url)
	await(t, func() error {
		return differs("the log names the flag", strings.Contains(worker.log(), "--max-model-len"), true)
	})
}
