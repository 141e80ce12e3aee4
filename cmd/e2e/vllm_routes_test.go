//go:build vllm

package e2e

import (
	"crypto/rand"
	"fmt"
	"net/http"
	"strings"
	"testing"
)

// checkVLLMsOwnRoutes calls the routes that a frontend has beside the standard ones.
func checkVLLMsOwnRoutes(t *testing.T, frontend, url string) {
	r := startRouter(t)
	r.attach(frontend, url)
	// The Rust frontend has none of them in 0.32, and later only those that render or score.
	lacks := func(path string) bool {
		rendersOrScores := strings.HasSuffix(path, "/render") || path == "/generative_scoring"
		return frontend == "rust" && (!rendersOrScores || !chosenVLLM(t).rustHasDialects)
	}
	isMissing := func(status int) bool { return status == http.StatusNotFound || status == http.StatusNotImplemented }
	messages := fmt.Sprintf(`[{"role":"user","content":%q}]`, travel)
	const greedy = `"temperature":0,"max_tokens":4`
	batch := func(messages string) string { return `{"messages":[` + messages + `,` + messages + `],` + greedy + `}` }
	type routeCase struct{ path, body, compared string }
	cases := []routeCase{
		{"/invocations", `{"messages":` + messages + `,` + greedy + `}`, "choices.0.message.content"},
		{"/invocations", completion(travel, greedy), "choices.0.text"},
		{"/v1/chat/completions/batch", batch(messages), "choices.#.message.content"},
		{"/v1/chat/completions/render", `{"model":"` + gpt2Model + `","messages":` + messages + `}`, "token_ids"},
	}
	const scoring = `{"query":"Is it true?","items":[" Sky is blue"],"label_token_ids":[3363,1400]}`
	// Only some releases have these, and only some models can decide. For any other the engine answers 501.
	decisions := map[string]string{
		"/v1/decisions": `{"model":"` + gpt2Model + `","input":"The sky is blue.","questions":[{"type":"predicate","instructions":"Is it true?"}]}`,
		"/v1/systemone": `{"state":"The sky is blue.","questions":{}}`,
	}
	if frontend == "python" && chosenVLLM(t).speculates { // and would die of any of these
		expect(t, "scoring", r.post("/generative_scoring", scoring).status, http.StatusNotFound)
		expect(t, "chosen tokens", r.post(completionPath, completion(travel, greedy, `"logprobs":1,"logprob_token_ids":[1,2]`)).get("error.param").Str, "logprob_token_ids")
		decisions = nil
	} else {
		cases = append(cases, routeCase{"/generative_scoring", scoring, "usage"})
	}
	for _, c := range cases {
		if lacks(c.path) {
			expect(t, "the engine lacks "+c.path, isMissing(post(t, url+c.path, c.body).status), true)
			expect(t, "status of "+c.path, r.post(c.path, c.body).status, http.StatusNotFound)
			continue
		}
		want := post(t, url+c.path, c.body).ok(t).get(c.compared)
		expect(t, c.path+" gives "+c.compared, want.Exists(), true)
		expect(t, c.path, r.post(c.path, c.body).ok(t).get(c.compared).Raw, want.Raw)
	}
	for path, body := range decisions {
		want := post(t, url+path, body).status
		expect(t, "the engine lacks "+path, want == http.StatusNotFound || frontend == "rust" && isMissing(want), lacks(path))
		if lacks(path) {
			want = http.StatusNotFound
		}
		expect(t, "status of "+path, r.post(path, body).status, want)
	}
	expect(t, "calls that counted against the worker", r.scrape().sum("flotilla_attempts_total", `outcome="failed"`), 0)

	lowered := startRouter(t, "--max-model-len", "64")
	lowered.attach(frontend, url)
	long := fmt.Sprintf(`[{"role":"user","content":%q}]`, words(70))
	if path := "/v1/chat/completions/batch"; !lacks(path) {
		lowered.post(path, batch(messages)).ok(t)
		expect(t, "a batch over the fleet limit", lowered.post(path, batch(long)).status, http.StatusBadRequest)
	}
	if path := "/invocations"; !lacks(path) {
		stream := `{"messages":` + messages + `,"stream":true,` + greedy + `}`
		expect(t, "a stream of "+path, r.post(path, stream).ok(t).text(), post(t, url+path, stream).text())
		expect(t, "an invocation over the fleet limit", lowered.post(path, `{"messages":`+long+`,`+greedy+`}`).status, http.StatusBadRequest)
	}
}

// checkVLLMsOwnPoolingRoutes needs an engine that embeds.
func checkVLLMsOwnPoolingRoutes(t *testing.T, url string) {
	r := startRouter(t)
	r.attach("pooling", url)
	for _, path := range []string{"/v1/embeddings", "/pooling", "/invocations"} {
		for _, format := range []string{"bytes", "bytes_only"} {
			body := `{"input":"red green","encoding_format":"` + format + `"}`
			got, want := r.post(path, body).ok(t), post(t, url+path, body).ok(t)
			expect(t, path+": type", got.header.Get("Content-Type"), "application/octet-stream")
			expect(t, path+": has metadata", got.header.Get("Metadata") != "", format == "bytes")
			expect(t, path+": size", len(got.body), len(want.body))
		}
	}
	const cohere = `{"model":"` + gpt2Model + `","texts":["red green"]}`
	expect(t, "/v2/embed", r.post("/v2/embed", cohere).ok(t).get("embeddings.float.0.#").Int(), 768)
	checkPoolingKeepsKeysApart(t, url)
}

// checkPoolingKeepsKeysApart needs an engine that embeds, and has a prefix cache.
func checkPoolingKeepsKeysApart(t *testing.T, url string) {
	r, _ := startKeyedFleet(t, url)
	for path, form := range map[string]string{"/v1/embeddings": `{"input":%q}`, "/v2/embed": `{"model":"` + gpt2Model + `","texts":[%q]}`} {
		body := fmt.Sprintf(form, rand.Text()+words(130)) // more than a block
		if path == "/v2/embed" && chosenVLLM(t).version == "0.32.0" {
			r.post(path, body, bearer("bob")...).refused(t, 400, "--share-prefix-cache")
			continue
		}
		hits := func(key string) bool {
			before := scrape(t, url)
			r.post(path, body, bearer(key)...).ok(t)
			grown := func(counter string) bool { return scrape(t, url).sum(counter) > before.sum(counter) }
			await(t, func() error { return differs("counted", grown("vllm:prefix_cache_queries_total"), true) })
			return grown("vllm:prefix_cache_hits_total")
		}
		expect(t, path+" is cached for bob, bob and carol", fmt.Sprint(hits("bob"), hits("bob"), hits("carol")), "false true false")
	}
}
