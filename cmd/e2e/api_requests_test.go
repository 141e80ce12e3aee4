package e2e

import (
	"errors"
	"net/http"
	"strings"
	"testing"

	"github.com/openai/openai-go/v3"

	"flotilla/worker/sim"
)

// openAITexts asks both routes, streamed and not, with the official client.
func openAITexts(t *testing.T, baseURL, model, prompt string) (texts [4]string) {
	t.Helper()
	client, ctx := openAI(baseURL), t.Context()
	chat := openai.ChatCompletionNewParams{
		Model: model, Messages: []openai.ChatCompletionMessageParamUnion{openai.UserMessage(prompt)},
		Temperature: openai.Float(0), MaxCompletionTokens: openai.Int(12),
	}
	completion := openai.CompletionNewParams{
		Model: openai.CompletionNewParamsModel(model), Prompt: openai.CompletionNewParamsPromptUnion{OfString: openai.String(prompt)},
		Temperature: openai.Float(0), MaxTokens: openai.Int(12),
	}
	chatReply, chatErr := client.Chat.Completions.New(ctx, chat)
	completionReply, completionErr := client.Completions.New(ctx, completion)
	chatStream := client.Chat.Completions.NewStreaming(ctx, chat)
	for chatStream.Next() {
		texts[1] += chatStream.Current().Choices[0].Delta.Content
	}
	completionStream := client.Completions.NewStreaming(ctx, completion)
	for completionStream.Next() {
		texts[3] += completionStream.Current().Choices[0].Text
	}
	if err := errors.Join(chatErr, completionErr, chatStream.Err(), completionStream.Err()); err != nil {
		t.Fatal(err)
	}
	texts[0], texts[2] = chatReply.Choices[0].Message.Content, completionReply.Choices[0].Text
	if texts[0] == "" || texts[2] == "" {
		t.Fatalf("an answer is empty: %q", texts)
	}
	return texts
}

func TestTheOfficialClientGetsTheEnginesText(t *testing.T) {
	t.Parallel()
	for _, config := range []sim.Config{{Instant: true, NumSpeculativeTokens: 3}, {Instant: true, Frontend: "rust"}} {
		r := startRouter(t)
		e := r.addEngine("a", config)
		expect(t, "texts", openAITexts(t, r.api, "flotilla-sim", "Hello"), openAITexts(t, e.url, "flotilla-sim", "Hello"))
		models, err := openAI(r.api).Models.List(t.Context())
		if err != nil || len(models.Data) != 1 || models.Data[0].ID != "flotilla-sim" {
			t.Errorf("models: %v, %v", models, err)
		}
		if _, err := openAI(r.api).Models.Get(t.Context(), "flotilla-sim"); err != nil {
			t.Error(err)
		}
		e.worker.stop()
		r.stop()
	}
}

func TestRequestsReachTheEngineAsSent(t *testing.T) {
	t.Parallel()
	r := startRouter(t, "--link-compression", "always")
	e := r.addEngine("a", sim.Config{Instant: true})
	e.override(chatPath, answer(200, "application/json", `{"choices":[{"index":0}]}`))
	for name, body := range map[string]string{
		"made-up fields": "{ \"zeta\": {\"x\": [1.50, 1e3, 12345678901234567890]},\n \"messages\": [], \"note\": \"\\u00e9 é <&>\" }\n",
		"odd messages": `{"messages":[{"role":"tool","tool_call_id":"1","content":[{"type":"text","text":"x"}]},` +
			`{"role":"assistant","reasoning":"a","reasoning_content":"b"},{"role":"user","content":[{"type":"hologram","hologram":{}}]}],` +
			`"tools":[{"type":"function","function":{"name":"f"}}]}`,
		"a body that is compressed on the link": chat(words(1 << 20)),
	} {
		r.post(chatPath, body).ok(t)
		if got := e.lastRequest(chatPath).body; got != body {
			t.Errorf("%s: the engine got %.200s", name, got)
		}
	}

	r.post(chatPath, `{ "stream": true, "messages": [] }`)
	expect(t, "a stream's body", e.lastRequest(chatPath).body, `{ "stream": true, "messages": [],"stream_options":{"include_usage":true},"return_token_ids":true }`)
}

func TestRequestIDsAreKeptOrMade(t *testing.T) {
	t.Parallel()
	r := startRouter(t)
	e := r.addEngine("a", sim.Config{Instant: true})
	kept := r.post(chatPath, chat("hi"), "X-Request-Id", "mine-1", "X-Vllm-Priority", "3").ok(t)
	expect(t, "id", kept.header.Get("X-Request-Id"), "mine-1")
	expect(t, "worker", kept.worker(), "a")
	expect(t, "priority at the engine", e.lastRequest(chatPath).header.Get("X-Vllm-Priority"), "3")

	made := r.post(chatPath, chat("hi")).header.Get("X-Request-Id")
	if made == "" || made != e.lastRequest(chatPath).header.Get("X-Request-Id") {
		t.Errorf("the client got id %q and the engine %q", made, e.lastRequest(chatPath).header.Get("X-Request-Id"))
	}
}

func TestOnlyTheEnginesKeyReachesTheEngine(t *testing.T) {
	t.Parallel()
	r := startRouter(t)
	e := r.addEngine("a", sim.Config{Instant: true, APIKey: "engine-secret"}, "--engine-api-key", "engine-secret")
	for path, body := range map[string]string{chatPath: chat("hi"), completionPath: completion("hi"), "/tokenize": completion("hi"), "/detokenize": `{"tokens":[104]}`} {
		r.post(path, body, "Authorization", "Bearer client-secret", "X-Api-Key", "client-secret", "Cookie", "client-secret").ok(t)
	}
	for _, path := range []string{chatPath, completionPath, "/tokenize", "/detokenize", "/health", "/metrics", "/v1/models"} {
		header := e.lastRequest(path).header
		expect(t, path+"'s credentials", header.Get("Authorization")+header.Get("X-Api-Key")+header.Get("Cookie"), "Bearer engine-secret")
	}

	wrong := r.startWorker("b", "--engine-url", e.url, "--engine-api-key", "wrong-secret", "--log-level", "debug")
	await(t, func() error {
		return differs("a reason that names the flag", strings.Contains(r.worker("b").Get("reason").Str, "--engine-api-key"), true)
	})
	expect(t, "state", r.worker("b").Get("state").Str, "starting")
	if all := wrong.log() + r.log() + e.worker.log() + r.worker("b").Raw; strings.Contains(all, "-secret") {
		t.Errorf("a key was logged:\n%s", all)
	}
}

func TestErrorsHaveOpenAIsShape(t *testing.T) {
	t.Parallel()
	r := startRouter(t, "--max-payload-size", "1000")
	e := r.addEngine("a", sim.Config{Instant: true})
	e.override(completionPath, answer(500, "text/plain", "Internal Server Error"))
	for _, c := range []struct {
		method, path, body string
		status             int
		says               string
	}{
		{"POST", chatPath, `{"messages":`, 400, "not a JSON object"},
		{"POST", chatPath, `{"model":7}`, 400, "must be a string"},
		{"POST", chatPath, `{"model":"nope"}`, 404, "flotilla-sim"},
		{"POST", chatPath, chat(words(300)), 413, "--max-payload-size"},
		{"GET", chatPath, "", 405, "takes POST"},
		{"POST", "/sim/faults", "{}", 404, "no route"},
		{"POST", completionPath, completion("hi"), 500, "Internal Server Error"},
	} {
		got, err := call(t.Context(), c.method, r.api+c.path, c.body)
		if err != nil || got.status != c.status || got.get("error.code").Int() != int64(c.status) ||
			got.get("error.type").Str == "" || !strings.Contains(got.get("error.message").Str, c.says) {
			t.Errorf("%s %s %.30s: %d %s, %v", c.method, c.path, c.body, got.status, got.body, err)
		}
	}
}

func TestAnEnginesRefusalReachesTheClientUnchanged(t *testing.T) {
	t.Parallel()
	r := startRouter(t)
	e := r.addEngine("a", sim.Config{Instant: true})
	for _, body := range []string{`{"messages":7}`, chat("hi", `"max_tokens":-1`), chat("hi", `"max_tokens":2,"min_tokens":5,"stream":true`)} {
		direct, routed := post(t, e.url+chatPath, body), r.post(chatPath, body)
		expect(t, "status", routed.status, http.StatusBadRequest)
		expect(t, "body", routed.body, direct.body)
	}
	e.override(chatPath, answer(422, "text/plain", "no"))
	for range 100 {
		got := r.post(chatPath, chat("hi"))
		expect(t, "reply", got.header.Get("Content-Type")+" "+got.body, "text/plain no")
		expect(t, "status", got.status, 422)
	}
	expect(t, "state after a hundred client errors", r.worker("a").Get("state").Str, "ready")
}
