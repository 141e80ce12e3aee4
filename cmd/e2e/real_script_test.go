//go:build vllm || sglang || llamacpp

package e2e

import (
	"strings"
	"testing"
)

// scriptRequest asks scriptedModel for its script.
func scriptRequest(fields ...string) string {
	return chat("Take a note.", append(fields, chatTools, `"temperature":0,"max_tokens":200`)...)
}

// triesForText is 1, except for SGLang. When it is busy, its parser may drop the text just before a call, with or without a router.
func triesForText(t *testing.T, engineURL string) int {
	if get(t, engineURL+"/v1/models").get("data.0.owned_by").Str == "sglang" {
		return 4
	}
	return 1
}

// checkScriptIsRelayed requires that what the engine's parsers make of the script reaches a client unchanged.
func checkScriptIsRelayed(t *testing.T, url string) {
	r := startRouter(t)
	r.attach("a", url)
	for _, stream := range []string{`"stream":false`, withUsage} {
		var got, want wholeAnswer
		for range triesForText(t, url) {
			got, want = r.post(chatPath, scriptRequest(stream)).ok(t).answer(), post(t, url+chatPath, scriptRequest(stream)).ok(t).answer()
			if got == want && strings.Contains(got.text, "file.") {
				break
			}
		}
		expect(t, "the answer with "+stream, got, want)
		// Parsers differ in the white space that they keep.
		expect(t, "reasoning", strings.TrimSpace(got.reasoning), "The user wants a note, so I will call the tools.")
		expect(t, "text", strings.TrimSpace(got.text), "Sure, café first 🙂 and then the file.")
		expect(t, "calls", strings.ReplaceAll(got.calls, " ", ""),
			`write_file{"path":"notes/today.txt","content":"Say\"hello\"to世界.\nThedoorisredandthekeyisunderthemat.","mode":420}`+
				`get_weather{"city":"Zürich","days":3}`)
		expect(t, "finish", got.finish, "tool_calls")
	}
}
