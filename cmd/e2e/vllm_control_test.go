//go:build vllm

package e2e

import (
	"os"
	"testing"
)

// TestVLLMIsSteered attaches by URL to an engine in vLLM's development mode.
func TestVLLMIsSteered(t *testing.T) {
	url := os.Getenv("VLLM_DEV_URL")
	if url == "" {
		port := freePort(t)
		url = "http://127.0.0.1:" + port
		startProgram(t, "env", "VLLM_SERVER_DEV_MODE=1", vllmScript, "python", "--port", port, "--max-model-len", "2048", "--enable-prompt-tokens-details")
	}
	awaitEngines(t, url)
	r := startRouter(t, "--worker-urls", url, "--no-worker-timeout", "0")
	r.awaitServing(1)
	name := get(t, r.admin+"/workers").get("workers.0.name").Str
	short := completion("The capital of France is", `"max_tokens":3,"temperature":0`)
	text := r.post(completionPath, short).ok(t).text()
	cached := func(t *testing.T) bool {
		return r.post(completionPath, completion(words(140), `"max_tokens":1`)).ok(t).get("usage.prompt_tokens_details.cached_tokens").Int() > 0
	}
	generating := func(t *testing.T, tokens string) *stream {
		s := openStream(t, r.api+completionPath, completion("Once", `"stream":true,"ignore_eos":true,"max_tokens":`+tokens))
		s.until(`"text"`)
		return s
	}

	t.Run("a flush empties the cache, and fails while a request runs", func(t *testing.T) {
		cached(t)
		expect(t, "cached", cached(t), true)
		r.steer("flush_cache").ok(t)
		expect(t, "cached after a flush", cached(t), false)
		running := generating(t, "2000")
		expect(t, "outcome", r.steer("flush_cache").get("results.0.outcome").Str, "failed")
		r.steer("abort").ok(t)
		expect(t, "finish", running.rest().finish(), "abort")
	})

	t.Run("a pause aborts, empties the cache and holds new requests", func(t *testing.T) {
		cached(t)
		running := generating(t, "2000")
		r.steer("pause").ok(t)
		expect(t, "finish", running.rest().finish(), "abort")
		expect(t, "the engine's word", get(t, url+"/is_paused").get("is_paused").Bool(), true)
		waiter := later(func() reply { return r.post(completionPath, short) })
		r.awaitWaiting(1)
		r.steer("resume").ok(t)
		expect(t, "text", (<-waiter).ok(t).text(), text)
		expect(t, "cached after a pause", cached(t), false)
	})

	t.Run("a pause can keep requests or wait for them", func(t *testing.T) {
		for _, mode := range []string{"keep", "wait"} {
			running := generating(t, "24")
			r.steer("pause?mode=" + mode).ok(t)
			r.steer("resume").ok(t)
			expect(t, "finish after "+mode, running.rest().finish(), "length")
		}
	})

	t.Run("it sleeps and wakes in parts", func(t *testing.T) {
		r.steer("sleep").ok(t)
		r.steer("wake_up?tags=weights").ok(t)
		expect(t, "the engine's word", get(t, url+"/is_sleeping").get("is_sleeping").Bool(), true)
		expect(t, "ours", r.worker(name).Get("pause").Str, "asleep")
		r.steer("wake_up?tags=kv_cache").ok(t)
		expect(t, "text", r.post(completionPath, short).ok(t).text(), text)
	})

	t.Run("a pause at its own port is noticed", func(t *testing.T) {
		post(t, url+"/pause", "").ok(t)
		r.awaitPause(name, "paused")
		post(t, url+"/resume", "").ok(t)
		r.awaitPause(name, "")
	})

	t.Run("it loads weights from disk", func(t *testing.T) {
		r.steer("update_weights_from_disk", `{"model_path":"`+vllmModel+`","weight_version":"step-1"}`).ok(t)
		expect(t, "version", get(t, url+"/weight_info").get("weight_version").Str, "step-1")
		expect(t, "text", r.post(completionPath, short).ok(t).text(), text)
	})
	expect(t, "times unhealthy", len(r.logLines("engine is unhealthy")), 0)
}
