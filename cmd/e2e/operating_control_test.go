package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"flotilla/worker/sim"
)

// steer makes a control call, such as "pause?mode=keep".
func (r *router) steer(order string, body ...string) reply {
	r.t.Helper()
	return post(r.t, r.admin+"/control/"+order, strings.Join(body, ""))
}

func (r *router) awaitPause(name, pause string) {
	r.t.Helper()
	await(r.t, func() error { return differs(name+"'s pause", r.worker(name).Get("pause").Str, pause) })
}

// later makes a call in the background.
func later(call func() reply) <-chan reply {
	done := make(chan reply, 1)
	go func() { done <- call() }()
	return done
}

// countCalls counts the calls to a route, which the simulator still serves.
func (e *engine) countCalls(path string) *atomic.Int64 {
	var calls atomic.Int64
	e.override(path, func(w http.ResponseWriter, r *http.Request) {
		calls.Add(1)
		e.simulator.ServeHTTP(w, r)
	})
	return &calls
}

// uncached returns how many tokens of a prompt the router takes the engine "a" to lack.
func (r *router) uncached(e *engine, prompt string) int64 {
	r.t.Helper()
	r.awaitIdle()
	e.inject(`{"hold":true}`)
	leave := begin(r.t, r.api+completionPath, completion(prompt, `"stream":true`))
	e.awaitStat("running", 1)
	tokens := r.worker("a").Get("queued_tokens").Int()
	leave()
	e.awaitStat("running", 0)
	e.inject(`{}`)
	return tokens
}

func TestAFlushClearsThePrefixIndexOfEveryRouter(t *testing.T) {
	t.Parallel()
	for _, order := range []string{"flush_cache", "pause"} {
		first := startRouter(t)
		routers := []*router{first, first.startPeer()}
		e := first.addEngine("a", sim.Config{Instant: true})
		routers[1].awaitState("a", "ready")
		prompt := func(i int) string { return fmt.Sprint(i, words(2000)) }
		for i, r := range routers {
			r.post(completionPath, completion(prompt(i))).ok(t)
			expect(t, "cached at first", r.uncached(e, prompt(i)) < 500, true)
		}

		first.steer(order).ok(t)
		first.steer("resume").ok(t)
		expect(t, "cached in the router that took "+order, first.uncached(e, prompt(0)) < 500, false)
		// A worker's news keep their order, so the other router has heard once it sees these.
		for _, change := range [][2]string{{"cordon", "excluded"}, {"uncordon", "ready"}} {
			post(t, first.admin+"/workers/a/"+change[0], "")
			routers[1].awaitState("a", change[1])
		}
		expect(t, "cached in the other router after "+order, routers[1].uncached(e, prompt(1)) < 500, false)
	}
}

func TestRequestsAvoidAPausedEngineAndWaitIfThereIsNoOther(t *testing.T) {
	t.Parallel()
	r := startRouter(t, "--policy", "round_robin", "--no-worker-timeout", "0")
	a := r.addEngine("a", sim.Config{Instant: true})
	r.addEngine("b", sim.Config{Instant: true})
	r.steer("pause?worker=a").ok(t)
	expect(t, "what /workers shows", get(t, r.admin+"/workers").get("workers.#.[state,pause]").Raw, `[["ready","paused"],["ready"]]`)
	for range 3 {
		expect(t, "worker", r.post(chatPath, chat("hi")).ok(t).worker(), "b")
	}

	r.steer("sleep?worker=b").ok(t)
	received := a.stat("received")
	waiter := later(func() reply { return r.post(chatPath, chat("hi")) })
	r.awaitWaiting(1)
	get(t, r.api+"/health").ok(t)
	r.post("/tokenize", completion("hi")).ok(t)
	r.steer("wake_up?worker=b&tags=weights").ok(t)
	expect(t, "half awake", r.worker("b").Get("pause").Str, "asleep")
	r.awaitWaiting(1)
	r.steer("wake_up?worker=b&tags=kv_cache").ok(t)
	expect(t, "worker", (<-waiter).ok(t).worker(), "b")
	expect(t, "requests that reached the paused engine", a.stat("received"), received)
}

func TestAPausedEngineIsNeitherStalledNorUnhealthy(t *testing.T) {
	t.Parallel()
	r := startRouter(t)
	e := startEngine(t, sim.Config{Instant: true})
	// Outside the pause its counters move with every reading, so only the pause can look like a stall.
	var readings, tokens atomic.Int64
	var still atomic.Bool
	e.override("/metrics", func(w http.ResponseWriter, _ *http.Request) {
		if readings.Add(1); !still.Load() {
			tokens.Add(1)
		}
		_, _ = fmt.Fprintf(w, "vllm:num_requests_running 1\nvllm:num_requests_waiting 0\nvllm:generation_tokens_total %d\n", tokens.Load())
	})
	awaitReadings := func(more int64) {
		enough := readings.Load() + more
		await(t, func() error { return differs("enough readings", readings.Load() >= enough, true) })
	}
	e.worker = r.attach("a", e.url, "--stall-timeout", "1ms")
	e.inject(`{"hold_after_tokens":2}`)
	kept := openStream(t, r.api+chatPath, chat("hi", `"stream":true,"max_tokens":8,"ignore_eos":true`))

	r.steer("pause?mode=keep").ok(t)
	still.Store(true)
	awaitProbes := e.countProbes(http.StatusServiceUnavailable)
	awaitReadings(3)
	awaitProbes(2)
	still.Store(false)
	awaitReadings(1)
	e.override("/health", nil)
	r.steer("resume").ok(t)
	e.inject(`{}`)
	expect(t, "finish", kept.rest().finish(), "length")
	e.expectNeverUnhealthy()

	r.steer("pause").ok(t)
	e.crash()
	r.awaitState("a", "unhealthy")
}

func TestAnAbortEndsAnswersAndNoneIsRetried(t *testing.T) {
	t.Parallel()
	r := startRouter(t)
	e := r.addEngine("a", sim.Config{Instant: true})
	// As SGLang does, it calls itself not ready as soon as it is told to pause.
	e.override("/pause", func(w http.ResponseWriter, request *http.Request) {
		e.override("/health", answer(http.StatusServiceUnavailable, "text/plain", ""))
		e.simulator.ServeHTTP(w, request)
	})
	e.inject(`{"hold_after_tokens":2}`)
	for _, order := range []string{"abort", "pause"} {
		aborted := openStream(t, r.api+chatPath, chat("hi", `"stream":true`, endlessAnswer))
		e.awaitStat("running", 1)
		r.steer(order).ok(t)
		expect(t, "finish after "+order, aborted.rest().finish(), "abort")
	}
}

func TestAnEngineWithoutControlRoutesIsPausedByItsWorker(t *testing.T) {
	t.Parallel()
	r := startRouter(t)
	e := startPlainEngine(t, 4096)
	r.attach("a", e.url, "--max-model-len", "4096")
	expect(t, "a pause that aborts", r.steer("pause").get("results.0.outcome").Str, "unsupported")

	events := make(chan string, 3)
	e.override(chatPath, streamFrom(events))
	events <- chatChunk(`{"content":"one"}`)
	running := openStream(t, r.api+chatPath, chat("hi", `"stream":true`))
	pause := func() <-chan reply {
		r.awaitPause("a", "")
		defer r.awaitPause("a", "paused")
		return later(func() reply { return r.steer("pause?mode=wait") })
	}
	calledOff := pause()
	r.steer("resume").ok(t)
	expect(t, "a pause that a resume overtook", (<-calledOff).get("results.0.outcome").Str, "failed")
	pausing := pause()
	waiter := later(func() reply { return r.post(completionPath, completion("hi")) })
	r.awaitWaiting(1)
	expect(t, "pauses that returned while a request ran", len(pausing), 0)
	events <- chatChunk(`{}`, "stop")
	events <- "[DONE]"
	close(events)
	expect(t, "finish", running.rest().finish(), "stop")
	(<-pausing).ok(t)
	r.steer("resume").ok(t)
	(<-waiter).ok(t)
}

func TestAPauseAtTheEnginesOwnPortIsNoticed(t *testing.T) {
	t.Parallel()
	r := startRouter(t)
	e := r.addEngine("a", sim.Config{Instant: true})
	post(t, e.url+"/pause", "").ok(t)
	r.awaitPause("a", "paused")
	post(t, e.url+"/resume", "").ok(t)
	r.awaitPause("a", "")
}

func TestEachEngineIsCalledOnceAndHasItsOwnResult(t *testing.T) {
	t.Parallel()
	const flush = "/reset_prefix_cache"
	r := startRouter(t)
	ranked := startEngine(t, sim.Config{Instant: true, DataParallelSize: 2, Model: "ranked"})
	flushes := ranked.countCalls(flush)
	r.startWorker("a", "--engine-url", ranked.url)
	r.addEngine("busy", sim.Config{Instant: true}).override(flush, answer(200, "application/json", `{"success":false}`))
	r.addEngine("closed", sim.Config{Instant: true}).override(flush, answer(404, "text/plain", "Not Found"))
	r.addEngine("cut", sim.Config{Instant: true}).override(flush, func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })
	for name, state := range map[string]string{"a-rank0": "ready", "a-rank1": "ready"} {
		r.awaitState(name, state)
	}
	r.awaitState("a", "")

	got := r.steer("flush_cache")
	expect(t, "status", got.status, 502)
	expect(t, "outcomes", got.get("results.#.[workers,outcome]").Raw,
		`[[["a-rank0","a-rank1"],"done"],[["busy"],"failed"],[["closed"],"unsupported"],[["cut"],"failed"]]`)
	expect(t, "calls", got.get("results.0.calls").Raw, `[{"path":"/reset_prefix_cache","status":200,"reply":{"success":true}}]`)
	expect(t, "a reply that is no JSON", got.get("results.2.calls.0.reply").Str, "Not Found")
	expectIn(t, got.get("results.2.error").Str, "VLLM_SERVER_DEV_MODE")
	expect(t, "flushes", flushes.Load(), 1)

	for _, choice := range []string{"worker=a-rank1", "worker=a-rank0&worker=a-rank1", "model=ranked"} {
		expect(t, choice, r.steer("pause?"+choice).ok(t).get("results.#.workers").Raw, `[["a-rank0","a-rank1"]]`)
	}
	expect(t, "paused", get(t, r.admin+"/workers").get(`workers.#(pause=="paused")#.name`).Raw, `["a-rank0","a-rank1"]`)
	r.steer("resume?worker=busy&worker=nobody").refused(t, 404, "nobody")
	r.steer("resume?model=none").refused(t, 404, "no worker")
	r.steer("resume?workers=busy").refused(t, 400, "worker=NAME")
	r.steer("resume?worker=busy;x").refused(t, 400, "malformed")
	expect(t, "on the API port", r.post("/control/resume", "").status, 404)
	post(t, r.admin+"/control/resume", "", "Origin", "https://page.example").refused(t, 403, "web page")
}

func TestAWeightUpdateReachesAllEnginesAtOnceAndMayTakeLong(t *testing.T) {
	t.Parallel()
	r := startRouter(t)
	engines := r.addEngines(2, sim.Config{Instant: true})
	var arrived atomic.Int64
	loaded := make(chan struct{})
	for _, e := range engines {
		e.override("/update_weights", func(w http.ResponseWriter, request *http.Request) {
			arrived.Add(1)
			select {
			case <-loaded:
				answer(200, "application/json", `{"message":"loaded"}`)(w, request)
			case <-request.Context().Done():
			}
		})
	}
	body := fmt.Sprintf(`{"update_info":{"names":%q}}`, words(400_000))
	update := later(func() reply { return r.steer("update_weights", body) })
	await(t, func() error { return differs("engines in the broadcast", arrived.Load(), 2) })
	// These are more probes than would make it unhealthy, and than any other order is waited for.
	engines[0].countProbes(http.StatusServiceUnavailable)(7)
	engines[0].override("/health", nil)
	close(loaded)
	expect(t, "replies", (<-update).ok(t).get("results.#.calls.0.reply.message").Raw, `["loaded","loaded"]`)
	expect(t, "the body is the caller's", engines[1].lastRequest("/update_weights").body == body, true)
	engines[0].expectNeverUnhealthy()
}

func TestAMistakenControlCallTouchesNoEngine(t *testing.T) {
	t.Parallel()
	r := startRouter(t)
	pauses := r.addEngine("a", sim.Config{Instant: true}).countCalls("/pause")
	for order, says := range map[string]string{
		"pause?moed=wait": "it takes clear_cache or mode", "pause?wroker=b": "wroker", "flush_cache?wroker=b": "wroker", "resume?mode=wait": "it takes none",
		"pause?mode=later": "abort, wait or keep", "pause?mode=wait&mode=": "mode must be", "wake_up?tags=all": "weights or kv_cache",
		"update_weights_from_disk": "model_path",
	} {
		r.steer(order).refused(t, 400, says)
	}
	r.steer("pause", `{"mode":"wait"}`).refused(t, 400, "pause?mode=VALUE")
	r.steer("abort", `{"rid":"one"}`).refused(t, 400, "takes no ids")
	expect(t, "an action that no engine has", r.steer("nope").status, 501)
	expect(t, "pauses", pauses.Load(), 0)
}
