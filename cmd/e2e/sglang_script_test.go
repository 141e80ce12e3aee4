//go:build sglang

package e2e

import (
	"os"
	"strings"
	"testing"
)

// TestSGLangReasonsAndCallsTools takes a running engine with these flags from SGLANG_SCRIPTED_URL.
func TestSGLangReasonsAndCallsTools(t *testing.T) {
	url := os.Getenv("SGLANG_SCRIPTED_URL")
	if url == "" {
		port := freePort(t)
		url = "http://127.0.0.1:" + port
		awaitEngine(t, startProgram(t, enginesDir+"/sglang.sh", "serve", scriptedModel, "--port", port,
			"--tool-call-parser", "qwen", "--reasoning-parser", "qwen3", "--max-total-tokens", "16384", "--admin-api-key", "pace"), url)
	}
	// Its parser drops text that reaches it together with the start of a call, in a direct stream too. The
	// scripted model is so fast that the frontend would fall behind, and so it gets a real model's pace.
	post(t, url+"/slow_down", `{"forward_sleep_time":0.03}`, "Authorization", "Bearer pace").ok(t)
	checkScriptIsRelayed(t, url)
	checkMessagesGoThroughChat(t, url)
	checkResponsesThroughChat(t, url)
	r := startCutFleet(t, url)
	checkForcedCallIsCut(t, r, url)
	penalized := agentKinds[0]
	penalized.name, penalized.fields = "a penalty", penalized.fields+`,"presence_penalty":0.5`
	for _, kind := range append([]agentKind{penalized}, agentKinds...) {
		if kind.name == "a required tool" {
			continue // checkForcedCallIsCut has one that ends here
		}
		tally := agentCuts{r, url, false, 3}.cutEverywhere(t, kind)
		expect(t, "greedy cuts that continued", tally.continued, max(tally.cuts, 15))
		if tally = (agentCuts{r, url, true, 3}).cutEverywhere(t, kind); kind.calls != "" {
			expect(t, "sampled cuts that continued", tally.continued, max(tally.cuts, 15))
		} else {
			// Past the reasoning only a second run is left, which soon draws other words.
			expect(t, "the cuts in the reasoning continued", tally.continued >= 3, true)
		}
	}
}

// checkForcedCallIsCut narrows the tool until every call is finite, since SGLang's grammar spells a call in a way that the script lacks.
func checkForcedCallIsCut(t *testing.T, r *router, url string) {
	kind := agentKind{"a required tool", chatPath, asksForNote + "," + withUsage + `,"tool_choice":"required","parallel_tool_calls":false,` +
		`"tools":[{"type":"function","function":{"name":"write_file","strict":true,"parameters":{"type":"object","required":["path","mode"],` +
		`"additionalProperties":false,"properties":{"path":{"enum":["a.txt","世界.md"]},"mode":{"enum":[420,384]}}}}}]`,
		"", `write_file\{"path":"(a\.txt|世界\.md)","mode":(420|384)\}`}
	// Off the script, rounding picks among the values. So a greedy call has only one of each.
	greedy := kind
	greedy.fields = strings.NewReplacer(`"a.txt",`, "", ",384", "").Replace(kind.fields)
	tally := agentCuts{r, url, false, 3}.cutEverywhere(t, greedy)
	expect(t, "greedy cuts that continued", tally.continued, max(tally.cuts, 5))
	tally = agentCuts{r, url, true, 3}.cutEverywhere(t, kind)
	expect(t, "the cuts in the reasoning continued", tally.continued >= 3, true)
}
