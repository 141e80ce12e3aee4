//go:build llamacpp

package e2e

import (
	"fmt"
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
