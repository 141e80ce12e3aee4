//go:build vllm

package e2e

import (
	"fmt"
	"testing"
)

func TestVLLMWithTwoRanks(t *testing.T) {
	// Set to anything, it lets the ranks share a NUMA node.
	t.Setenv("VLLM_CPU_SIM_MULTI_NUMA", "0")
	url := startVLLM(t, "VLLM_RANKS_URL", "python", gpt2Model, "-dp", "2", "--max-model-len", "4096").await(t)
	r := startRouter(t, "--policy", "round_robin")
	first := freePorts(t, 2)
	worker := r.startWorker("a", "--engine-url", url, "--link-port", fmt.Sprint(first))
	names := []string{"a-rank0", "a-rank1"}
	r.awaitReady(names...)
	tokensOf := func(rank int) float64 {
		return scrape(t, url).sum("vllm:generation_tokens_total", fmt.Sprintf(`engine="%d"`, rank))
	}

	want := map[string]float64{names[0]: tokensOf(0), names[1]: tokensOf(1)}
	for _, got := range onEveryWorker(r, completionPath, completion("hi", `"max_tokens":3,"ignore_eos":true`), names...) {
		want[got.ok(t).worker()] += 3
	}
	for rank, name := range names {
		await(t, func() error { return differs("tokens of "+name, tokensOf(rank), want[name]) })
	}
	worker.stop()
}
