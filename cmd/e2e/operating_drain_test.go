package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"syscall"
	"testing"

	"flotilla/worker/sim"
)

const heldMidAnswer = `{"hold_after_tokens":3}`

// addHastyEngine adds a worker whose drain timeout has passed as soon as it drains.
func (r *router) addHastyEngine(name string, config sim.Config, flags ...string) *engine {
	r.t.Helper()
	config.Instant = true
	return r.addEngine(name, config, append(flags, "--drain-timeout", "0s")...)
}

// awaitLookedForSuccessors returns once a draining worker has offered its calls to this router, and has kept the given number.
func (r *router) awaitLookedForSuccessors(name string, kept int64) {
	r.t.Helper()
	await(r.t, func() error {
		return differs("the calls that have no successor", r.worker(name).Get("reason").Str,
			fmt.Sprintf("it finishes the requests that no other worker can take over (%d)", kept))
	})
}

func TestADrainWaitsForWhatHasNowhereToGo(t *testing.T) {
	t.Parallel()
	streamed := chat("hi", withUsage)
	for name, c := range map[string]struct {
		body        string
		routerFlags []string
		other       *sim.Config
		otherFlags  []string
	}{
		"the last worker":                    {body: streamed},
		"a call that is not streamed":        {body: chat("hi")},
		"the last worker of its model":       {body: streamed, other: &sim.Config{Model: "other"}},
		"the last worker of its weights":     {body: streamed, other: &sim.Config{}, otherFlags: []string{"--weights-version", "2"}},
		"the other has a smaller limit":      {body: streamed, other: &sim.Config{MaxModelLen: 512}},
		"the other has resume gaps":          {body: streamed, other: &sim.Config{DisablePlugin: true}},
		"the router resumes nothing":         {body: streamed, other: &sim.Config{}, routerFlags: []string{"--no-resume-streams"}},
		"a stream that cannot be resumed":    {body: chat("hi", withUsage, `"logprobs":true`), other: &sim.Config{}},
		"a split stream of the last weights": {body: chat("hi", withUsage, `"n":2`), other: &sim.Config{}, otherFlags: []string{"--weights-version", "2"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := startRouter(t, c.routerFlags...)
			e := r.addHastyEngine("a", sim.Config{})
			want := answerOf(post(t, e.url+chatPath, c.body))
			e.inject(heldMidAnswer)
			answered := later(func() reply { return r.post(chatPath, c.body) })
			calls := max(1, reply{body: c.body}.get("n").Int())
			e.awaitStat("running", calls)
			if c.other != nil {
				r.addHastyEngine("b", *c.other, c.otherFlags...)
			}
			drain := r.flotilla("drain", "a", "--wait")
			r.awaitLookedForSuccessors("a", calls)
			expect(t, "--wait is still waiting", drain.running(), true)
			e.inject("{}")
			expect(t, "the answer", answerOf((<-answered).ok(t)), want)
			expect(t, "the exit code of drain", drain.awaitExit(), 0)
			expect(t, "the worker's exit code", e.worker.awaitExit(), 0)
		})
	}
}

func TestWorkersThatAreStoppedTogetherFinishTheirOwnStreams(t *testing.T) {
	t.Parallel()
	r := startRouter(t, "--policy", "round_robin")
	// The timeout has to outlast the time between the two signals.
	engines := map[string]*engine{}
	for _, name := range []string{"a", "b"} {
		engines[name] = r.addEngine(name, sim.Config{Instant: true}, "--drain-timeout", "2s")
		engines[name].inject(heldMidAnswer)
	}
	streams := []*stream{openStream(t, r.api+chatPath, chat("one", withUsage)), openStream(t, r.api+chatPath, chat("two", withUsage))}
	for _, e := range engines {
		e.worker.signal(syscall.SIGTERM)
	}
	for name, e := range engines {
		r.awaitLookedForSuccessors(name, 1)
		e.inject("{}")
		expect(t, "exit code", e.worker.awaitExit(), 0)
	}
	for _, s := range streams {
		expect(t, "attempts", s.rest().get("metrics.routing.attempts").Int(), 1)
	}
}

func TestADrainFollowsWhoCanTakeOverForEachRouter(t *testing.T) {
	t.Parallel()
	r := startRouter(t)
	peer := r.startPeer()
	e := r.addHastyEngine("a", sim.Config{})
	peer.awaitState("a", "ready")
	body := chat("hi", withUsage)
	want := answerOf(post(t, e.url+chatPath, body))
	e.inject(heldMidAnswer)
	s := openStream(t, peer.api+chatPath, body)
	r.addHastyEngine("leaves", sim.Config{}).worker.stop()

	drain := r.flotilla("drain", "a", "--wait")
	r.awaitLookedForSuccessors("a", 1)
	expect(t, "--wait is still waiting", drain.running(), true)
	r.addHastyEngine("comes", sim.Config{})
	got := s.rest()
	expect(t, "the answer", answerOf(got), want)
	expect(t, "its workers", got.get("metrics.routing.workers").Raw, `["a","comes"]`)
	expect(t, "the exit code of drain", drain.awaitExit(), 0)
}

func TestAWaitFailsIfTheWorkerDiesUnderItsRequests(t *testing.T) {
	t.Parallel()
	for order, state := range map[string]string{"drain": "draining", "cordon": "excluded"} {
		t.Run(order, func(t *testing.T) {
			t.Parallel()
			r := startRouter(t)
			e := r.addHastyEngine("a", sim.Config{})
			e.inject(heldMidAnswer)
			openStream(t, r.api+chatPath, chat("hi", withUsage))
			command := r.flotilla(order, "a", "--wait")
			r.awaitState("a", state)
			e.worker.kill()
			expect(t, "exit code", command.awaitExit(), 1)
			expectIn(t, command.log(), "perhaps lost: 1")
		})
	}
}

func TestAClientThatLeavesIsNoLossToADrain(t *testing.T) {
	t.Parallel()
	r := startRouter(t)
	r.addHastyEngine("a", sim.Config{}).inject(heldMidAnswer)
	s := openStream(t, r.api+chatPath, chat("hi", withUsage))
	drain := r.flotilla("drain", "a", "--wait")
	r.awaitLookedForSuccessors("a", 1)
	s.close()
	expect(t, "exit code", drain.awaitExit(), 0)
}

func TestAWaitFailsOnlyIfAClientGotAnError(t *testing.T) {
	t.Parallel()
	streamed, whole := chat("hi", withUsage), chat("hi")
	engineDies := func(r *router, e *engine) {
		r.awaitLookedForSuccessors("a", 1)
		e.crash()
	}
	// The successor holds the call before its first token, and then dies.
	successorDies := func(r *router, _ *engine) {
		next := startEngine(r.t, sim.Config{Instant: true})
		resumes := func() bool { return strings.Contains(next.lastRequest(chatPath).body, "flotilla_output_ids") }
		next.override(chatPath, func(w http.ResponseWriter, request *http.Request) {
			if !resumes() {
				next.simulator.ServeHTTP(w, request)
				return
			}
			<-request.Context().Done()
		})
		worker := r.startWorker("b", "--engine-url", next.url)
		await(r.t, func() error { return differs("the stream has come", resumes(), true) })
		worker.kill()
	}
	for name, c := range map[string]struct {
		body string
		then func(*router, *engine)
		lost bool
	}{
		"the last engine dies under a stream":      {streamed, engineDies, true},
		"the last engine dies under a whole reply": {whole, engineDies, true},
		"the successor dies as it takes over":      {streamed, successorDies, true},
		"the engine dies, and another resumes": {streamed, func(r *router, e *engine) {
			r.addHastyEngine("b", sim.Config{DisablePlugin: true}) // whose gaps rule out a hand-over
			engineDies(r, e)
		}, false},
		"a split request starts again on other weights": {chat("hi", `"n":2`), func(r *router, _ *engine) {
			r.addHastyEngine("b", sim.Config{}, "--weights-version", "2")
		}, false},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := startRouter(t)
			peer := r.startPeer("--no-worker-timeout", map[bool]string{true: "1s", false: "1h"}[c.lost])
			e := r.addHastyEngine("a", sim.Config{})
			peer.awaitState("a", "ready")
			e.inject(heldMidAnswer)
			answered := later(func() reply { return peer.post(chatPath, c.body) })
			e.awaitStat("running", max(1, reply{body: c.body}.get("n").Int()))
			drain := r.flotilla("drain", "a", "--wait")
			r.awaitState("a", "draining")
			c.then(r, e)
			expect(t, "the client's error", (<-answered).get("error").Exists(), c.lost)
			expect(t, "drain fails", drain.awaitExit() != 0, c.lost)
			expect(t, "it counts the loss", strings.Contains(drain.log(), "requests lost: 1"), c.lost)
		})
	}
}

func TestADrainDoesNotWaitForTheSuccessorToFinish(t *testing.T) {
	t.Parallel()
	r := startRouter(t)
	e := r.addHastyEngine("a", sim.Config{})
	e.inject(heldMidAnswer)
	s := openStream(t, r.api+chatPath, chat("hi", withUsage, `"ignore_eos":true,"max_tokens":50`))
	whole := later(func() reply { return r.post(chatPath, chat("hi", `"ignore_eos":true,"max_tokens":50`)) })
	e.awaitStat("running", 2)
	next := r.addHastyEngine("b", sim.Config{})
	next.inject(`{"hold_after_tokens":20}`)
	expect(t, "the exit code of drain", r.flotilla("drain", "a", "--wait").awaitExit(), 0)
	next.awaitStat("running", 2)
	next.inject("{}")
	expect(t, "finishes", s.rest().finish()+" "+(<-whole).finish(), "length length")
}

func TestResumingTheFleetReachesAWorkerThatDrainsWhilePaused(t *testing.T) {
	t.Parallel()
	r := startRouter(t)
	e := r.addHastyEngine("a", sim.Config{})
	e.inject(heldMidAnswer)
	answer := openStream(t, r.api+chatPath, chat("hi", withUsage))
	post(t, r.admin+"/control/pause?mode=keep", "").ok(t)
	e.worker.signal(syscall.SIGTERM)
	r.awaitLookedForSuccessors("a", 1)
	expect(t, "resumed", post(t, r.admin+"/control/resume", "").ok(t).get("results.#.workers").Raw, `[["a"]]`)
	e.inject(`{}`)
	expect(t, "finished", answer.rest().finish() != "", true)
	expect(t, "exit code", e.worker.awaitExit(), 0)
}
