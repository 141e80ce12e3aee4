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

// checkScriptIsRelayed requires that what the engine's parsers make of the script reaches a client unchanged.
func checkScriptIsRelayed(t *testing.T, url string) {
	r := startRouter(t)
	r.attach("a", url)
	for _, stream := range []string{`"stream":false`, withUsage} {
		got, want := r.post(chatPath, scriptRequest(stream)).ok(t).answer(), post(t, url+chatPath, scriptRequest(stream)).ok(t).answer()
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
