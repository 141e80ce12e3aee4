//go:build vllm

package e2e

import "testing"

// TestVLLMIsSteered runs an engine in vLLM's development mode, with one request at a time.
func TestVLLMIsSteered(t *testing.T) {
	t.Setenv("VLLM_SERVER_DEV_MODE", "1")
	url := startVLLM(t, "VLLM_DEV_URL", "python", gpt2Model, "--max-model-len", "2048", "--enable-prompt-tokens-details",
		"--max-num-seqs", "1", "--scheduling-policy", "priority").await(t)

	t.Run("a key's priority is capped", func(t *testing.T) {
		checkPriorityIsCapped(t, url, func() (running, waiting int64) {
			own := scrape(t, url)
			return int64(own.sum("vllm:num_requests_running")), int64(own.sum("vllm:num_requests_waiting"))
		}, `"priority":-9`, `"n":1`)
	})

	t.Run("no stream goes on with new weights", func(t *testing.T) { checkNewWeights(t, url) })

	r, name := checkSteering(t, steeredEngine{
		url: url, model: gpt2Model, room: 2000, pauseFlushes: true, aborts: []string{"abort", "pause"},
		isBusy:         func() bool { return scrape(t, url).sum("vllm:num_requests_running") > 0 },
		standsStill:    func() bool { return get(t, url+"/is_paused").get("is_paused").Bool() },
		weightsVersion: func() string { return get(t, url+"/weight_info").get("weight_version").Str },
	})

	t.Run("a pause at its own port is noticed", func(t *testing.T) {
		post(t, url+"/pause", "").ok(t)
		r.awaitPause(name, "paused")
		post(t, url+"/resume", "").ok(t)
		r.awaitPause(name, "")
	})
}
