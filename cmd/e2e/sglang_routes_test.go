//go:build sglang

package e2e

import (
	"net/http"
	"testing"
)

// checkSGLangsOwnRoutes calls the routes that it has beside the standard ones.
func checkSGLangsOwnRoutes(t *testing.T, r *router, url string) {
	for _, c := range []struct{ path, body, compared string }{
		{"/v1/tokenize", `{"prompt":"red green"}`, "tokens"},
		{"/v1/detokenize", `{"tokens":[445,4077]}`, "text"},
		{"/separate_reasoning", `{"text":"<think>hm</think>yes","reasoning_parser":"qwen3"}`, "@this"},
		{"/parse_function_call", `{"text":"no call","tool_call_parser":"qwen","tools":[]}`, "@this"},
		{"/invocations", chat(travel, `"temperature":0,"max_tokens":2`), "choices.0.message.content"},
	} {
		want := post(t, url+c.path, c.body).ok(t).get(c.compared)
		expect(t, c.path+" gives "+c.compared, want.Exists(), true)
		expect(t, c.path, r.post(c.path, c.body).ok(t).get(c.compared).Raw, want.Raw)
	}
	expect(t, "/encode on a model that generates", r.post("/encode", `{"text":"a"}`).status, http.StatusNotFound)
}
