//go:build llamacpp

package e2e

import (
	"net/http"
	"testing"
)

func TestLlamaCppResumes(t *testing.T) {
	// The victim needs a slot for each stream that is held at its cut.
	victim, survivor := startLlama(t, 256, "--parallel", "12", "--ctx-size", "3072"), startLlama(t, 256)
	workerKilled := killWorkerAtEveryCut(t, victim.url, survivor.url, cutCases(20))
	engineKilled := killEngineInMidAnswer(t, victim.url, survivor.url, endlessCutCases(48)[:2], victim.kill)
	for _, tally := range []cutTally{workerKilled, engineKilled} {
		expect(t, "cuts that gave the uncut text", tally.sameText, tally.cuts)
	}
	expect(t, "at least 30 cuts", workerKilled.cuts >= 30, true)
}

func TestLlamaCppLaunchedByAWorker(t *testing.T) {
	r := startRouter(t)
	worker := r.startWorker("a", "--", llamaScript, "serve", gpt2Model, "--ctx-size", "256", "--parallel", "1")
	r.awaitState("a", "ready")
	expect(t, "timing", r.post(chatPath, chat("hi", `"max_tokens":2`)).ok(t).get("metrics.routing.timing_source").Str, "engine")
	engineURL := worker.awaitLog("listening").Get("engine_url").Str
	worker.kill()
	await(t, func() error {
		_, err := call(t.Context(), http.MethodGet, engineURL+"/health", "")
		return differs("the engine answers", err == nil, false)
	})
}

func TestLlamaCppReasonsAndCallsTools(t *testing.T) {
	// A slot for each stream that is held at its cut.
	engine := startLlamaOf(t, scriptedModel, 1024, "--jinja", "--parallel", "96", "--ctx-size", "98304")
	checkScriptIsRelayed(t, engine.url)
	cutScriptEverywhere(t, engine.url)

	// The thoughts are then text, and llama.cpp puts an empty pair of tags before a text that it continues.
	untagged := scriptRequest(withUsage, `"reasoning_format":"none"`)
	tally := killWorkerAtEveryCut(t, engine.url, engine.url, []cutCase{{chatPath, untagged, 4, 6}})
	expect(t, "cuts that were refused, since the model would see other text", tally.refused, 3)
}
