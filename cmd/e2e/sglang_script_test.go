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
		greedy, sampled := kind, kind
		if kind.calls != "" {
			// A busy engine's parser loses or adds text around a call, in an uncut stream too. So only answers that end
			// before the first are compared to the letter. The model writes its calls only after the right text.
			greedy.fields, greedy.calls, sampled.text = kind.fields+`,"max_tokens":33`, "", "(Sure.*)?"
		}
		tally := agentCuts{r, url, false, 3}.cutEverywhere(t, greedy)
		expect(t, "greedy cuts that continued", tally.continued, max(tally.cuts, 5))
		if tally = (agentCuts{r, url, true, 3}).cutEverywhere(t, sampled); kind.calls != "" {
			expect(t, "sampled cuts that continued", tally.continued, max(tally.cuts, 15))
		} else {
			// Past the reasoning only a second run is left, which soon draws other words.
			expect(t, "the cuts in the reasoning continued", tally.continued >= 3, true)
		}
	}
}
