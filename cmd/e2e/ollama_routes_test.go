//go:build ollama

package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/tidwall/gjson"
)

// lines returns the objects of a reply that has one on each line.
func (r reply) lines() gjson.Result {
	return gjson.Parse("[" + strings.ReplaceAll(strings.TrimSpace(r.body), "\n", ",") + "]")
}

// checkOllamasOwnRoutes takes a router with the workers small, which has the limit, and large, and their engines' URLs.
func checkOllamasOwnRoutes(t *testing.T, r *router, small, large string, limit int) {
	onBoth := func(path, fields string) []reply {
		return onEveryWorker(r, path, `{"model":"tiny",`+fields+`}`, "small", "large")
	}
	const hi, few = `"messages":[{"role":"user","content":"hi"}]`, `,"options":{"temperature":0,"num_predict":3}`

	for _, c := range [][3]string{
		{"/api/chat", hi + few, "#.[message,done,eval_count]"}, {"/api/chat", hi + few + `,"stream":false`, "#.[message,prompt_eval_count]"},
		{"/api/generate", `"prompt":"hi"` + few, "#.[response,done_reason]"}, {"/api/generate", `"prompt":""`, "#.done_reason"},
		{"/api/embed", `"input":["a","b"]`, "#.[embeddings.#,prompt_eval_count]"}, {"/api/embeddings", `"prompt":"a"`, "#.[embedding.#]"},
	} {
		want := post(t, small+c[0], `{"model":"tiny",`+c[1]+`}`).ok(t)
		for _, got := range onBoth(c[0], c[1]) {
			expect(t, fmt.Sprint(c), got.ok(t).lines().Get(c[2]).Raw, want.lines().Get(c[2]).Raw)
			expect(t, "its type", got.header.Get("Content-Type"), want.header.Get("Content-Type"))
		}
	}

	// The first length is over both engines' context, and the second only over the fleet limit.
	for _, tokens := range []int{3 * limit, limit + 10} {
		for _, c := range [][2]string{
			{"/api/chat", `"messages":[{"role":"user","content":%q},{"role":"assistant","content":"ok"},{"role":"user","content":"and?"}],"truncate":true`},
			{"/api/generate", `"prompt":%q,"options":{"num_ctx":4096}`}, {"/api/embed", `"input":["a",%q]`}, {"/api/embeddings", `"prompt":%q`},
		} {
			for _, got := range onBoth(c[0], fmt.Sprintf(c[1], words(tokens))) {
				got.refused(t, http.StatusBadRequest, "context length")
			}
		}
	}
	for _, options := range []string{`{"temperature":0}`, `{"temperature":0,"num_predict":0.5}`, `{"temperature":0,"num_predict":99}`} {
		for _, got := range onBoth("/api/generate", fmt.Sprintf(`"raw":true,"stream":false,"prompt":%q,"options":%s`, words(limit-3), options)) {
			expect(t, "the tokens with "+options, got.ok(t).get("[prompt_eval_count,eval_count]").Raw, fmt.Sprintf("[%d,3]", limit-3))
		}
	}

	onBoth("/api/chat", hi+`,"options":{"num_ctx":64,"num_predict":1}`)
	for _, got := range onBoth("/api/chat", `"messages":[],"keep_alive":0`) {
		expect(t, "what a keep_alive of 0 did", got.ok(t).get("done_reason").Str, "load")
	}
	expect(t, "the small one's context", get(t, small+"/api/ps").get("models.#.context_length").Raw, fmt.Sprintf("[%d]", limit))
	expect(t, "the large one's context", get(t, large+"/api/ps").get("models.#.context_length").Raw, fmt.Sprintf("[%d]", 2*limit))

	for _, fields := range []string{`"Keep_Alive":0`, `"OPTIONS":{"num_ctx":64}`, `"context":[99999999]`, `"template":"{{"`, `"format":"x"`, `"options":{"top_k":"a"}`} {
		expect(t, "the status with "+fields, r.post("/api/generate", `{"model":"tiny","prompt":"a",`+fields+`}`).status, http.StatusBadRequest)
	}
	r.post(chatPath, `{"model":"tiny","max_tokens":1,"MAX_TOKENS":999,`+hi+`}`).refused(t, http.StatusBadRequest, "as `max_tokens`")
	expect(t, "failed attempts", r.scrape().sum("flotilla_attempts_total", `outcome="failed"`), 0)
}

func TestOllamasLinesFlowAndShowACut(t *testing.T) {
	server, url := startOllama(t, 2048)
	r := startRouter(t, "--sse-keep-alive-interval", "1ms", "--allow-route", "/api/generate")
	r.attach("a", url)
	answer := openStream(t, r.api+"/api/generate", fmt.Sprintf(`{"model":"tiny","raw":true,"stream":true,"prompt":%q,"options":{"temperature":0,"repeat_penalty":1}}`, words(20)))
	for range 3 {
		answer.until(`"done":false`)
	}
	server.stop()
	answer.until(`{"error":"`)
	expect(t, "all lines are JSON", gjson.Valid(answer.reply.lines().Raw), true)
	expect(t, "it is called done", strings.Contains(answer.reply.body, `"done":true`), false)
}

func TestOllamaGetsNoDifferenceFromUs(t *testing.T) {
	_, url := startOllama(t, 256)
	// Its own budget keeps short the requests whose max_tokens it does not read.
	post(t, url+"/api/create", fmt.Sprintf(`{"model":%q,"from":"tiny","parameters":{"num_predict":2},"stream":false}`, gpt2Model)).ok(t)
	if _, err := call(t.Context(), http.MethodDelete, url+"/api/delete", `{"model":"tiny"}`); err != nil {
		t.Fatal(err)
	}
	checkNoDifferenceInEmbeddings(t, url)
	checkNoDifference(t, url,
		deliberateDifference{`tokens":0`, `^status 200 became 400`, "Ollama takes a budget of 0 for none, and would generate without end"},
		deliberateDifference{`"n":"?2`, `^\.usage\.completion_tokens was "2", and became "4"`, "every choice is made and counted, and Ollama ignores n"},
		deliberateDifference{`"max_completion_tokens":1`, ` was `, "this name of the budget is obeyed, and Ollama ignores it"},
		deliberateDifference{`"prompt":\["a",""\]`, `^status 400 became 200`, "each prompt of a list is a request of its own, and Ollama serves an empty one"},
		deliberateDifference{`"previous_response_id"`, `^status 200 became 404`, "Ollama stores no response, and would answer without the conversation so far"},
		deliberateDifference{`^/v1/responses`, `status was "completed", and became "incomplete"`, "a response that was cut short says so"},
	)
}
