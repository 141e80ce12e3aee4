package vllm

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/worker/codec"
	"flotilla/internal/worker/engine"
	"flotilla/internal/worker/engine/enginetest"
)

// The tests on real engines compare prompts. These hold what their models and flags cannot show.

func TestWhichEnginesServeResponsesThroughChat(t *testing.T) {
	const (
		noStore  = `{"error":{"message":"This vLLM engine does not support store=True","param":"background"}}`
		store    = `{"error":{"message":"Response with id 'none' not found.","param":"response_id"}}`
		parser   = `{"error":{"message":"min_tokens must be less than or equal to max_tokens=1, got 2."}}`
		noParser = `{"error":{"message":"\"auto\" tool choice requires --enable-auto-tool-choice and --tool-call-parser to be set"}}`
	)
	for name, c := range map[string]struct {
		version         string
		tokens          int
		responses, chat string
		want            string
	}{
		"the defaults":     {"0.32.0", 20, noStore, noParser, "plain unstored"},
		"a parser":         {"0.36.0", 20, noStore, parser, "plain unstored tools"},
		"a store":          {"0.36.0", 20, store, parser, "unstored tools"},
		"gpt-oss":          {"0.36.0", 4, noStore, parser, ""},
		"an early release": {"0.20.2", 20, noStore, parser, ""},
	} {
		client := enginetest.ClientOf(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path != "/tokenize" {
				w.WriteHeader(http.StatusBadRequest)
			}
			_, _ = io.WriteString(w, map[string]string{"/tokenize": fmt.Sprintf(`{"count":%d}`, c.tokens), "/v1/responses": c.responses, "/v1/chat/completions": c.chat}[r.URL.Path])
		}))
		v := &adapter{client: client, traits: engine.Traits{Version: c.version, Routes: []string{"/v1/responses"}, AsChat: map[protocol.Dialect]codec.Translator{}}}
		if err := v.learnResponses(t.Context()); err != nil {
			t.Fatal(err)
		}
		var translated []string
		for _, request := range [][2]string{{"plain", ``}, {"unstored", `,"store":false`}, {"tools", `,"store":false,"tools":[{"type":"function","name":"f"}]`}} {
			body, _ := jsonedit.Parse([]byte(`{"input":"hi"` + request[1] + `}`))
			if translate := v.traits.AsChat[protocol.DialectResponses]; translate != nil {
				if _, err := translate(body); err == nil {
					translated = append(translated, request[0])
				}
			}
		}
		enginetest.WantEqual(t, name, strings.Join(translated, " "), c.want)
	}
}

func TestResponsesAsChat(t *testing.T) {
	const (
		image  = `{"type":"input_image","image_url":"data:x","detail":"low"}`
		added  = `"input":[{"role":"user","content":"a"},{"type":"additional_tools","role":"developer","tools":[{"type":"function","name":"f"}]}]`
		result = `"input":[{"type":"function_call_output","call_id":"1","output":[` + image + `]}]`
	)
	python, rust := responsesRoute{version: "0.36.0", parsesCalls: true}, responsesRoute{version: "0.36.0", parsesCalls: true, rust: true}
	for _, c := range []struct {
		route         responsesRoute
		members, want string // the messages, or nothing if the request stays on its route
	}{
		{python, `"input":[{"role":"user","content":[` + image + `]}]`, `[{"role":"user","content":[{"type":"image_url","image_url":{"url":"data:x"}}]}]`},
		{rust, `"input":[{"role":"user","content":[` + image + `]}]`, `[{"role":"user","content":[{"type":"image_url","image_url":{"url":"data:x","detail":"low"}}]}]`},
		{python, result, `[{"role":"tool","content":[{"type":"image_url","image_url":{"url":"data:x"}}],"tool_call_id":"1"}]`},
		{python, strings.Replace(result, `,"detail":"low"`, "", 1), ""},
		{rust, result, ""},
		{python, `"input":[{"type":"message","role":"assistant","status":"in_progress","content":"The"}]`, ""},
		{python, `"input":[{"type":"reasoning","summary":[],"encrypted_content":"x"}]`, ""},
		{python, added, `[{"role":"user","content":"a"}]`},
		{python, strings.Replace(added, `"user"`, `"assistant","status":"in_progress"`, 1), ""},
		{responsesRoute{version: "0.32.0", parsesCalls: true}, added, ""},
		{python, `"input":[]`, ""},
		{python, `"tool_choice":"required"`, ""},
		{python, `"tools":[{"type":"function","name":"f"}],"tool_choice":{"type":"function","name":"g"}`, ""},
		{python, `"tools":[{"type":"web_search"}]`, ""},
		{python, `"structured_outputs":{"regex":"a"},"text":{"format":{"type":"json_object"}}`, ""},
		{python, `"chat_template_kwargs":{"thinking":"auto"}`, ""},
		{responsesRoute{version: "0.34.0", parsesCalls: true}, `"tools":[{"type":"custom","name":"c"}]`, ""},
	} {
		body, _ := jsonedit.Parse([]byte(`{"input":"hi",` + c.members + `}`))
		var got jsonedit.Value
		if chat, err := c.route.asChat(body); err == nil {
			got = chat.Get("messages")
		}
		enginetest.WantEqual(t, c.members, string(got), c.want)
	}
}
