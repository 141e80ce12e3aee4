//go:build llamacpp

package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
)

func TestLlamaCppEmbedsWithinTheFleetLimit(t *testing.T) {
	r := startRouter(t, "--policy", "round_robin")
	small := r.attach("small", startLlama(t, 256, "--embeddings", "--pooling", "mean").url)
	r.attach("large", startLlama(t, 1024, "--embeddings", "--pooling", "mean").url)
	for _, c := range embeddingCases("/v1/embeddings") {
		c.check(r, "small", "large")
	}

	// It shows no sign of its batch size of 512, and answers a longer input with a 500.
	small.stop()
	r.awaitState("small", "")
	r.post("/v1/embeddings", fmt.Sprintf(`{"input":%q}`, words(600))).refused(t, 400, "batch size")
	expect(t, "failed attempts", r.scrape().sum("flotilla_attempts_total", `outcome="failed"`), 0)
}

func TestLlamaCppsRefusalHasTheRealCount(t *testing.T) {
	r := startRouter(t)
	r.attach("a", startLlama(t, 512).url)
	r.post(completionPath, completion(words(831))).refused(t, 400, "your prompt contains 831 input tokens")
	r.post(completionPath, fmt.Sprintf(`{"prompt":["short",%q]}`, words(831))).refused(t, 400, "your prompt at index 1 contains 831 input tokens")
}

func TestLlamaCppsOwnShapesOfPromptAreHeldToTheLimit(t *testing.T) {
	r := startRouter(t, "--policy", "round_robin")
	for name, limit := range map[string]int{"small": 256, "large": 512} {
		r.attach(name, startLlamaOf(t, scriptedModel, limit, "--embeddings", "--pooling", "mean").url)
	}
	third := words(100 * 20 / int(r.post("/tokenize", fmt.Sprintf(`{"content":%q}`, words(20))).ok(t).get("count").Int()))
	// Each $ is a text of which two fit the limit and three do not, and then a single word.
	for _, c := range [][2]string{
		{completionPath, `"prompt":{"prompt_string":"$$$"}`}, {completionPath, `"prompt":["a",{"prompt_string":"$$$"}]`},
		{completionPath, `"prompt":[{"prompt_string":"a"},{"prompt_string":"$$$"}]`}, {completionPath, `"prompt":["$$",5,"$"]`},
		{completionPath, `"prompt":[5,"$$$"]`}, {completionPath, `"prompt":[[5],[5,"$$$"]]`},
		{"/v1/embeddings", `"input":["$$",5,"$"]`}, {"/v1/embeddings", `"input":{"prompt_string":"$$$"}`},
		{"/v1/embeddings", `"input":"$$$","query":"a","documents":["a"]`},
		{"/embedding", `"content":["$$",5,"$"]`}, {"/embedding", `"content":[[5,"$$$"]]`}, {"/embedding", `"content":{"prompt_string":"$$$"}`},
		{"/embedding", `"content":[{"role":"user","prompt_string":"a"},"$$$"]`}, {"/embedding", `"content":"$$$","query":"a","documents":["a"]`},
	} {
		for text, status := range map[string]int{third: http.StatusBadRequest, words(1): http.StatusOK} {
			// Of four in turn, each worker is given two first.
			for range 4 {
				got := r.post(c[0], `{"max_tokens":1,`+strings.ReplaceAll(c[1], "$", text)+`}`)
				expect(t, fmt.Sprint(c, " with ", len(text), " bytes for $, on ", got.worker()), got.status, status)
			}
		}
	}
}

// The server's default for a message is 4,096 tokens, which would fit.
func TestLlamaCppsNullBudgetEndsAtTheLimit(t *testing.T) {
	r := startRouter(t, "--max-model-len", "4200")
	r.attach("a", startLlamaOf(t, scriptedModel, 4608, "--ignore-eos", "--reasoning-format", "none", "--override-kv", "llama.context_length=int:8192").url)
	usage := r.post(messagesPath, chat("hi", `"temperature":0,"max_tokens":null`)).ok(t).get("usage")
	expect(t, "tokens in all", usage.Get("input_tokens").Int()+usage.Get("cache_read_input_tokens").Int()+usage.Get("output_tokens").Int(), 4200)
}
