//go:build llamacpp

package e2e

import "testing"

func TestLlamaCppIsSteered(t *testing.T) {
	engine := startLlama(t, 256, "--slot-save-path", t.TempDir())
	r := startRouter(t, "--worker-urls", engine.url, "--no-worker-timeout", "0")
	r.awaitServing(1)
	cached := func() bool {
		return r.post(completionPath, completion(words(40), `"max_tokens":1`)).ok(t).get("usage.prompt_tokens_details.cached_tokens").Int() > 0
	}
	cached()
	expect(t, "cached", cached(), true)
	// These push the prompt out of the slots and into the RAM cache, which no route empties.
	for _, other := range []string{"One two three", "Red green blue"} {
		r.post(completionPath, completion(other, `"max_tokens":1`)).ok(t)
	}
	r.steer("flush_cache").ok(t)
	expect(t, "cached after a flush", cached(), false)
	expect(t, "cached again", cached(), true)
	r.steer("flush_cache").ok(t)
	expect(t, "cached after a flush of its slot", cached(), false)

	for _, order := range []string{"abort", "pause", "sleep"} {
		expect(t, order, r.steer(order).get("results.0.outcome").Str, "unsupported")
	}
	running := openStream(t, r.api+completionPath, completion("Once", `"stream":true,"ignore_eos":true,"max_tokens":16`))
	r.steer("pause?mode=wait").ok(t)
	expect(t, "finish", running.rest().finish(), "length")
	waiter := later(func() reply { return r.post(completionPath, completion("hi", `"max_tokens":1`)) })
	r.awaitWaiting(1)
	r.steer("resume").ok(t)
	(<-waiter).ok(t)

	closed := startRouter(t, "--worker-urls", startLlama(t, 256).url)
	closed.awaitServing(1)
	expectIn(t, closed.steer("flush_cache").get(`results.#(outcome=="unsupported").error`).Str, "--slot-save-path")
}
