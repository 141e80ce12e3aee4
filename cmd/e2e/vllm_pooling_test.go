//go:build vllm

package e2e

import (
	"fmt"
	"strings"
	"testing"
)

// checkPoolingCases gives each request to a worker whose engine has the fleet's limit of 256, and to one whose engine has more.
func checkPoolingCases(t *testing.T, smallURL, largeURL string, cases []poolingCase) {
	r := startRouter(t, "--policy", "round_robin")
	r.attach("small", smallURL)
	r.attach("large", largeURL)
	expect(t, "limit", r.limit(), 256)
	for _, c := range cases {
		c.check(r, "small", "large")
	}
}

func TestVLLMPoolsWithinTheFleetLimit(t *testing.T) {
	small := startVLLM(t, "VLLM_POOLING_256_URL", "python", gpt2Model, "--runner", "pooling", "--max-model-len", "256")
	large := startVLLM(t, "VLLM_POOLING_512_URL", "python", gpt2Model, "--runner", "pooling", "--max-model-len", "512")
	smallURL, largeURL := awaitEngines(t, small, large)
	checkVLLMsOwnPoolingRoutes(t, smallURL)
	checkNoDifferenceInEmbeddings(t, smallURL)
	over, full, most := words(300), words(256), words(200)
	pair := func(query, document string, fields ...string) string {
		return fmt.Sprintf(`{"query":%q,"queries":%[1]q,"documents":["short",%q]%s}`, query, document, strings.Join(append([]string{""}, fields...), ","))
	}
	cases := embeddingCases("/v1/embeddings")
	for _, path := range []string{"/v1/embeddings", "/pooling"} {
		cases = append(cases,
			poolingCase{path, fmt.Sprintf(`{"input":%q,"encoding_format":"bytes_only"}`, over), "your prompt contains 300 input"},
			poolingCase{path, fmt.Sprintf(`{"messages":[{"role":"user","content":%q}]}`, full), "your prompt contains at least 257 input"},
			poolingCase{path, fmt.Sprintf(`{"input":%q,"images":[]}`, over), "your prompt contains 300 input"},
			poolingCase{path, fmt.Sprintf(`{"input":%q,"truncate_prompt_tokens":-1}`, over), "256 tokens"},
			poolingCase{path, fmt.Sprintf(`{"input":%q,"truncate_prompt_tokens":400}`, over), "256 tokens"},
			poolingCase{path, fmt.Sprintf(`{"input":%q,"truncate_prompt_tokens":20}`, over), "20 tokens"})
	}
	// This model embeds a query and a document apart, so each may be as long as the limit. Its usage has the query once.
	for _, path := range []string{"/score", "/v1/rerank"} {
		cases = append(cases,
			poolingCase{path, pair(most, full), "457 tokens"},
			poolingCase{path, pair(most, over), "your prompt at index 1 contains 300 input"},
			poolingCase{path, pair(over, most), "your prompt contains 300 input"},
			poolingCase{path, pair(most, over, `"max_tokens_per_doc":100`), "301 tokens"},
			poolingCase{path, pair(most, over, `"truncate_prompt_tokens":-1`), "457 tokens"})
	}
	checkPoolingCases(t, smallURL, largeURL, append(cases,
		poolingCase{"/v2/embed", fmt.Sprintf(`{"texts":[%q]}`, over), "256 tokens"},
		poolingCase{"/v2/embed", fmt.Sprintf(`{"texts":["short",%q],"truncate":"NONE"}`, over), "your prompt at index 1 contains 300 input"}))
}
