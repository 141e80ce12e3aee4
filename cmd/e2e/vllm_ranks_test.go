//go:build vllm

package e2e

import (
	"fmt"
	"net/http"
	"testing"
)

func TestVLLMWithTwoRanks(t *testing.T) {
	// Set to anything, it lets the ranks share a NUMA node.
	t.Setenv("VLLM_CPU_SIM_MULTI_NUMA", "0")
	url := startVLLM(t, "VLLM_RANKS_URL", "python", gpt2Model, "-dp", "2", "--max-model-len", "4096").await(t)
	r := startRouter(t, "--policy", "round_robin")
	first := freePorts(t, 2)
	worker := r.startWorker("a", "--engine-url", url, "--link-port", fmt.Sprint(first), "--stall-timeout", "5s")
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

	// The engine takes its idle ranks in turn. If the router did so too, in step with it, no call would roam.
	r.order("cordon", names[1])
	// Each takes longer than the stall timeout, and has no output until its end.
	for path, body := range map[string]string{
		responsesPath:  `{"input":"Count.","ignore_eos":true,"max_output_tokens":300,"store":false}`,
		completionPath: completion("Count.", `"use_beam_search":true,"ignore_eos":true,"max_tokens":100`),
	} {
		t.Run("a call that may run on another rank is not taken for a stall: "+path, func(t *testing.T) {
			ranElsewhere := false
			for range 4 {
				before := tokensOf(1)
				got := r.post(path, body).ok(t)
				expect(t, "attempts", got.get("metrics.routing.attempts").Int(), 1)
				expect(t, "worker", got.worker(), names[0])
				if ranElsewhere = tokensOf(1)-before > 10; ranElsewhere {
					break
				}
			}
			expect(t, "a call ran on the other rank", ranElsewhere, !chosenVLLM(t).pinsEveryCall)
			expect(t, "stalls", len(worker.logLines("engine is unhealthy")), 0)
		})
	}
	r.order("uncordon", names[1])
	t.Run("a KV transfer field never reaches it", func(t *testing.T) {
		before := tokensOf(0) + tokensOf(1)
		got := r.post(completionPath, completion("hi", `"max_tokens":3,"kv_transfer_params":{"do_remote_prefill":true}`))
		expect(t, "status", got.status, http.StatusBadRequest)
		expect(t, "tokens", tokensOf(0)+tokensOf(1), before)
	})
	t.Run("without its control routes it is paused by its worker", func(t *testing.T) {
		expect(t, "its own /pause", post(t, url+"/pause?mode=wait", "").status, http.StatusNotFound)
		r.steer("pause?mode=wait").ok(t)
		r.awaitPause(names[0], "paused")
		r.steer("resume").ok(t)
		r.awaitPause(names[0], "")
		r.post(completionPath, completion("hi", `"max_tokens":1`)).ok(t)
	})
	worker.stop()
}
