//go:build llamacpp

package e2e

import (
	"net/http"
	"strconv"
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
	engine := startLlamaOf(t, scriptedModel, 1024, "--jinja", "--parallel", strconv.Itoa(wave), "--ctx-size", strconv.Itoa(wave*1024))
	checkScriptIsRelayed(t, engine.url)
	checkResponsesThroughChat(t, engine.url)
	checkMessagesGoThroughChat(t, engine.url)
	r := startCutFleet(t, engine.url)
	for _, sampled := range []bool{false, true} {
		tallies := agentCuts{r, engine.url, sampled, 1}.cutEveryKind(t)
		expect(t, "kinds", len(tallies)-1, len(agentKinds))
		expect(t, "cuts that continued", tallies[""].continued, tallies[""].cuts)
		expect(t, "at least 350 cuts", tallies[""].cuts >= 350, true)
	}

	// Here a draw has few outcomes. With distilgpt2 the engine does not always repeat a seeded answer in a batch.
	seeded := agentCuts{r, engine.url, false, 7}.cutEverywhere(t, agentKinds[0].with("a seed", `"temperature":1,"seed":7`))
	expect(t, "seeded cuts that gave the uncut answer", seeded.continued, max(seeded.cuts, 8))

	// Without the parser the thoughts are text, before which llama.cpp would put an empty pair of tags.
	// The thinking budget runs out after the cuts.
	tally := killWorkerAtEveryCut(t, engine.url, engine.url, []cutCase{
		{chatPath, scriptRequest(withUsage, `"reasoning_format":"none"`), 4, 6}, {chatPath, scriptRequest(withUsage, `"thinking_budget_tokens":8`), 3, 5},
	})
	expect(t, "cuts that gave the uncut answer", tally.sameText, 6)
}
