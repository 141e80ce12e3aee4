//go:build sglang

package e2e

import (
	"os"
	"testing"
)

// TestSGLangReasonsAndCallsTools takes a running engine with these flags from SGLANG_SCRIPTED_URL.
func TestSGLangReasonsAndCallsTools(t *testing.T) {
	url := os.Getenv("SGLANG_SCRIPTED_URL")
	if url == "" {
		port := freePort(t)
		url = "http://127.0.0.1:" + port
		awaitEngine(t, startProgram(t, enginesDir+"/sglang.sh", "serve", scriptedModel, "--port", port,
			"--tool-call-parser", "qwen", "--reasoning-parser", "qwen3", "--max-total-tokens", "16384"), url)
	}
	checkScriptIsRelayed(t, url)
	checkMessagesGoThroughChat(t, url)
	r := startCutFleet(t, url)
	penalized := agentKinds[0]
	penalized.name, penalized.fields = "a penalty", penalized.fields+`,"presence_penalty":0.5`
	for _, kind := range append([]agentKind{penalized}, agentKinds...) {
		// The grammar of a required tool spells a call in a way that the script lacks, and Responses do not go through chat.
		if kind.name == "a required tool" || kind.path == responsesPath {
			continue
		}
		for _, sampled := range []bool{false, true} {
			tally := agentCuts{r, url, sampled, 3}.cutEverywhere(t, kind)
			expect(t, "at least 15 cuts", tally.cuts >= 15, true)
			if sampled && kind.name == "a nested schema" {
				// Past the reasoning only a second run is left, which soon draws other words.
				expect(t, "the cuts in the reasoning continued", tally.continued >= 4, true)
			} else {
				expect(t, "cuts that continued", tally.continued, tally.cuts)
			}
		}
	}
}
