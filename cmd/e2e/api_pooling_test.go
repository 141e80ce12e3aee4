package e2e

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"flotilla/worker/sim"
)

// poolingCase is a request under a limit of 256. Its outcome is "N tokens" of usage, or a part of its refusal.
type poolingCase struct{ path, body, outcome string }

// check requires the outcome, and the same one, of each worker.
func (c poolingCase) check(r *router, workers ...string) {
	r.t.Helper()
	outcomes := map[string]bool{}
	for _, got := range onEveryWorker(r, c.path, c.body, workers...) {
		outcome := fmt.Sprint(got.status, " ", got.body)
		if got.status == http.StatusOK {
			outcome = got.get("usage.prompt_tokens").Raw + got.get("meta.billed_units.input_tokens").Raw + " tokens"
		}
		outcomes[outcome] = true
		if outcome != c.outcome && (got.status != http.StatusBadRequest || !strings.Contains(outcome, c.outcome) || strings.HasSuffix(c.outcome, " tokens")) || len(outcomes) > 1 {
			r.t.Errorf("%s %s on %s: got %v, want %s", c.path, strings.ReplaceAll(c.body, " word", ""), got.worker(), outcomes, c.outcome)
			return
		}
	}
}

// embeddingCases hold on any engine whose tokenizer adds no tokens of its own.
func embeddingCases(path string) []poolingCase {
	return []poolingCase{
		{path, fmt.Sprintf(`{"input":%q}`, words(256)), "256 tokens"},
		{path, fmt.Sprintf(`{"input":%q}`, words(257)), "your prompt contains 257 input"},
		{path, fmt.Sprintf(`{"input":%q}`, words(300)), "your prompt contains 300 input"},
		{path, fmt.Sprintf(`{"input":%q}`, words(600)), "your prompt contains 600 input"},
		{path, fmt.Sprintf(`{"input":[%q,%q,%[1]q]}`, words(200), words(256)), "656 tokens"},
		{path, fmt.Sprintf(`{"input":[%q,%q,%[1]q]}`, words(2), words(300)), "your prompt at index 1 contains 300 input"},
		{path, `{"input":[[104],[` + strings.Repeat("104,", 299) + `104]]}`, "your prompt at index 1 contains 300 input"},
	}
}

// addReranker adds an engine that reads a query and a document as one sequence, in a template of 30 tokens.
func (r *router) addReranker(name string, limit int) *engine {
	e := startEngine(r.t, sim.Config{Instant: true, MaxModelLen: limit})
	e.override("/classify", answer(http.StatusMethodNotAllowed, "text/plain", ""))
	e.override("/rerank", func(w http.ResponseWriter, request *http.Request) {
		body, total := gjson.Parse(textOfBody(request)), 0
		for _, document := range body.Get("documents").Array() {
			tokens := 30 + strings.Count(body.Get("query").Str+document.Str, " word")
			if keep := int(body.Get("truncate_prompt_tokens").Int()); keep != 0 {
				tokens = min(tokens, int(min(uint(keep), uint(limit))))
			}
			if total += tokens; tokens > limit {
				answer(400, "application/json", `{"error":{"message":"over the maximum context length"}}`)(w, request)
				return
			}
		}
		if body.Get("padding").Exists() {
			total = limit
		}
		answer(200, "application/json", fmt.Sprintf(`{"results":[{}],"usage":{"prompt_tokens":%d}}`, total))(w, request)
	})
	e.worker = r.attach(name, e.url)
	return e
}

func textOfBody(request *http.Request) string {
	var text strings.Builder
	_, _ = io.Copy(&text, request.Body)
	return text.String()
}

func rerank(query int, fields string, documents ...int) string {
	texts := make([]string, len(documents))
	for i, tokens := range documents {
		texts[i] = fmt.Sprintf("%q", words(tokens))
	}
	return fmt.Sprintf(`{%s"query":%q,"documents":[%s]}`, fields, words(query), strings.Join(texts, ","))
}

func TestAPairIsHeldToTheLimitWithItsTemplate(t *testing.T) {
	t.Parallel()
	r := startRouter(t, "--policy", "round_robin")
	r.addReranker("small", 256)
	large := r.addReranker("large", 512)
	for body, outcome := range map[string]string{
		rerank(100, "", 1, 126, 50):                           "567 tokens",
		rerank(100, "", 1, 127, 50):                           "your prompt at index 1 contains at least 257 input",
		rerank(100, "", 600):                                  "your prompt contains at least 257 input",
		rerank(100, `"truncate_prompt_tokens":-1,`, 200, 600): "512 tokens",
	} {
		poolingCase{"/rerank", body, outcome}.check(r, "small", "large")
	}
	// Only an engine whose own limit is the fleet's can pad to it.
	for range 4 {
		poolingCase{"/rerank", rerank(1, `"padding":"max_length",`, 1), "256 tokens"}.check(r, "small")
	}

	alone := startRouter(t, "--max-model-len", "256")
	alone.attach("large", large.url)
	alone.post("/rerank", rerank(1, `"padding":"max_length",`, 1)).refused(t, 400, "fleet limit of 256")
}
