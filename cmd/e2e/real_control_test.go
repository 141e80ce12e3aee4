//go:build vllm || sglang

package e2e

import (
	"cmp"
	"fmt"
	"strings"
	"testing"
)

// steeredEngine is a real engine that reports cached tokens, and how it differs from others.
type steeredEngine struct {
	url, model string
	key        string // for its control routes, if they need one
	// room is how many tokens an answer can have.
	room int
	// pauseFlushes says that a pause empties the cache.
	pauseFlushes bool
	// aborts are the actions that end its requests, each with any body after a space.
	aborts []string
	// The engine's own word.
	isBusy         func() bool
	standsStill    func() bool
	weightsVersion func() string
}

// checkSteering runs the table of actions in docs/reference/control.md. It returns the router,
// and the name of its worker.
func checkSteering(t *testing.T, e steeredEngine) (r *router, name string) {
	r = startRouter(t, "--worker-urls", e.url, "--no-worker-timeout", "0", "--engine-api-key", cmp.Or(e.key, "unused"))
	r.awaitServing(1)
	t.Cleanup(func() { expect(t, "times unhealthy", len(r.logLines("engine is unhealthy")), 0) })
	name = get(t, r.admin+"/workers").get("workers.0.name").Str
	short := completion("The capital of France is", `"max_tokens":3,"temperature":0`, fmt.Sprintf(`"model":%q`, e.model))
	text := r.post(completionPath, short).ok(t).text()
	cached := func(t *testing.T) bool {
		return r.post(completionPath, completion(words(140), `"max_tokens":1`)).ok(t).get("usage.prompt_tokens_details.cached_tokens").Int() > 0
	}
	generating := func(t *testing.T, tokens int) *stream {
		s := openStream(t, r.api+completionPath, completion("Once", fmt.Sprint(`"stream":true,"ignore_eos":true,"max_tokens":`, tokens)))
		s.until(`"text"`)
		return s
	}

	t.Run("a flush empties the cache, and fails while a request runs", func(t *testing.T) {
		cached(t)
		expect(t, "cached", cached(t), true)
		r.steer("flush_cache").ok(t)
		expect(t, "cached after a flush", cached(t), false)
		running := generating(t, e.room)
		expect(t, "outcome", r.steer("flush_cache").get("results.0.outcome").Str, "failed")
		r.steer("abort").ok(t)
		expect(t, "finish", running.rest().finish(), "abort")
	})

	t.Run("a pause aborts, and holds new requests", func(t *testing.T) {
		cached(t)
		running := generating(t, e.room)
		r.steer("pause").ok(t)
		expect(t, "finish", running.rest().finish(), "abort")
		expect(t, "the engine's word", e.standsStill(), true)
		waiter := later(func() reply { return r.post(completionPath, short) })
		r.awaitWaiting(1)
		r.steer("resume").ok(t)
		expect(t, "text", (<-waiter).ok(t).text(), text)
		expect(t, "cached after a pause", cached(t), !e.pauseFlushes)
	})

	t.Run("no aborted message passes for finished", func(t *testing.T) {
		for _, order := range e.aborts {
			action, body, _ := strings.Cut(order, " ")
			// The unknown member keeps a stream on the engine's own route.
			for _, fields := range []string{`"stream":false`, `"stream":true,"unknown":1`} {
				message := chat("Once", fields, fmt.Sprintf(`"model":%q,"temperature":0,"max_tokens":%d`, e.model, e.room))
				r.awaitIdle()
				await(t, func() error { return differs("the engine is busy", e.isBusy(), false) })
				waiter := later(func() reply { return r.post(messagesPath, message) })
				await(t, func() error { return differs("the engine is busy", e.isBusy(), true) })
				r.steer(action, body).ok(t)
				r.steer("resume").ok(t)
				if got := <-waiter; strings.Contains(got.body, "end_turn") || !strings.Contains(got.body, "were aborted") {
					t.Errorf("after %s the reply is %d %s", action, got.status, got.body)
				}
			}
		}
	})

	t.Run("a pause can keep requests or wait for them", func(t *testing.T) {
		for _, options := range []string{"mode=keep", "mode=keep&clear_cache=false", "mode=wait"} {
			running := generating(t, 24)
			r.steer("pause?" + options).ok(t)
			r.steer("resume").ok(t)
			expect(t, "finish after "+options, running.rest().finish(), "length")
		}
	})

	t.Run("it sleeps and wakes in parts", func(t *testing.T) {
		cached(t)
		r.steer("sleep").ok(t)
		r.steer("wake_up?tags=weights").ok(t)
		expect(t, "the engine's word", e.standsStill(), true)
		expect(t, "ours", r.worker(name).Get("pause").Str, "asleep")
		r.steer("wake_up?tags=kv_cache").ok(t)
		expect(t, "text", r.post(completionPath, short).ok(t).text(), text)
		expect(t, "cached after a sleep", cached(t), false)
	})

	t.Run("it loads weights from disk, and keeps its name", func(t *testing.T) {
		weights := scriptSays(t, "models.sh", "path", e.model)
		cached(t)
		r.steer("pause?mode=wait&clear_cache=false").ok(t)
		r.steer("update_weights_from_disk", fmt.Sprintf(`{"model_path":%q,"weight_version":"step-1"}`, weights)).ok(t)
		expect(t, "version", e.weightsVersion(), "step-1")
		respond := func(r *router, stream bool) reply {
			return r.post(responsesPath, fmt.Sprintf(`{"model":%q,"input":"hi","max_output_tokens":4,"stream":%t}`, e.model, stream))
		}
		waiter := later(func() reply { return respond(r, false) })
		r.awaitWaiting(1)
		r.steer("resume").ok(t)
		expect(t, "the model of a response that waited", (<-waiter).ok(t).get("model").Str, e.model)
		expect(t, "cached with new weights", cached(t), false)
		// A worker that starts now cannot have an older view of the engine.
		fresh := startRouter(t)
		fresh.attach("a", e.url)
		for _, r := range []*router{r, fresh} {
			expect(t, "models", get(t, r.api+"/v1/models").get("data.#.id").Raw, fmt.Sprintf("[%q]", e.model))
			expect(t, "text", r.post(completionPath, short).ok(t).text(), text)
			expect(t, "the model of a streamed response", respond(r, true).ok(t).get("response.model").Str, e.model)
		}
	})
	return r, name
}
