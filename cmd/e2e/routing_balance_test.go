package e2e

import (
	"fmt"
	"testing"

	"github.com/tidwall/gjson"

	"flotilla/worker/sim"
)

func TestABurstSpreadsEvenly(t *testing.T) {
	t.Parallel()
	r := startRouter(t)
	var engines []*engine
	for i := range 4 {
		engines = append(engines, r.addEngine(fmt.Sprint("w", i), sim.Config{Instant: true}))
		engines[i].inject(`{"hold":true}`)
	}
	for range 64 {
		begin(t, r.api+chatPath, chat(words(50), `"stream":true`))
	}
	for _, e := range engines {
		e.awaitStat("running", 16)
	}
}

func TestARouterSeesTheLoadOfOtherRouters(t *testing.T) {
	t.Parallel()
	first := startRouter(t)
	busy := first.addEngine("busy", sim.Config{Instant: true})
	busy.inject(`{"hold":true}`)
	for range 3 {
		begin(t, first.api+chatPath, chat("hi", `"stream":true`))
	}
	busy.awaitStat("running", 3)
	first.addEngine("idle", sim.Config{Instant: true})

	second := first.startPeer()
	second.awaitState("busy", "ready")
	second.awaitState("idle", "ready")
	expect(t, "load", second.worker("busy").Get("[in_flight,sequences]").Raw, "[0,3]")
	for range 10 {
		expect(t, "worker", second.post(chatPath, chat("hi")).worker(), "idle")
	}
}

// addEngines adds the workers w0, w1 and so on.
func (r *router) addEngines(count int, config sim.Config) (engines []*engine) {
	for i := range count {
		engines = append(engines, r.addEngine(fmt.Sprint("w", i), config))
	}
	return engines
}

func TestASecondRouterKnowsWhatTheWorkersHold(t *testing.T) {
	t.Parallel()
	first := startRouter(t, "--policy", "round_robin")
	first.addEngines(3, sim.Config{Instant: true})
	homes := map[string]string{} // by the conversation's next request
	converse := func(from, to int) {
		for i := from; i < to; i++ {
			// The question is shorter than a block, so only the answer leads back.
			question := fmt.Sprintf(`{"role":"user","content":"question %d"}`, i)
			got := first.post(chatPath, fmt.Sprintf(`{"messages":[%s],"max_tokens":400,"ignore_eos":true,"stream":%t}`, question, i%2 == 0)).ok(t)
			answer := gjson.AppendJSONString(nil, got.text())
			homes[fmt.Sprintf(`{"messages":[%s,{"role":"assistant","content":%s},{"role":"user","content":"Go on."}]}`, question, answer)] = got.worker()
		}
	}
	converse(0, 6)
	second := first.startPeer("--policy", "least_prefill")
	for i := range 3 {
		second.awaitState(fmt.Sprint("w", i), "ready")
	}
	converse(6, 12)
	// A worker's news arrives in order, so once a cordon has, the rest has too.
	for i := range 3 {
		name := fmt.Sprint("w", i)
		expect(t, "cordon", first.flotilla("cordon", name).awaitExit(), 0)
		second.awaitState(name, "excluded")
		expect(t, "uncordon", first.flotilla("uncordon", name).awaitExit(), 0)
		second.awaitState(name, "ready")
	}
	for next, home := range homes {
		got := second.post(chatPath, next).ok(t)
		expect(t, "worker", got.worker(), home)
		expect(t, "most of it was cached", got.get("usage.prompt_tokens_details.cached_tokens").Int() > 300, true)
	}
}

func TestASessionKeepsItsWorker(t *testing.T) {
	t.Parallel()
	r := startRouter(t, "--policy", "cache_aware")
	// Without counters, and with many tokens, a stall of the host makes none of them look slow.
	r.addEngines(3, sim.Config{Instant: true, DisableLogStats: true})
	homes := map[string]string{}
	for i := range 40 {
		session := fmt.Sprint("session-", i%8)
		worker := r.post(chatPath, chat(fmt.Sprint("nothing in common ", i), `"max_tokens":2000,"ignore_eos":true`), "X-Session-ID", session).ok(t).worker()
		if i < 8 {
			homes[session] = worker
		}
		expect(t, "the worker of "+session, worker, homes[session])
	}
}

func TestAnEngineWithAFullCacheAndALongQueueIsAvoided(t *testing.T) {
	t.Parallel()
	r := startRouter(t)
	e := r.addEngine("holder", sim.Config{Instant: true, MaxNumSeqs: 2})
	r.post(chatPath, chat(words(2000))).ok(t)
	e.inject(`{"hold":true}`)
	for range 20 {
		begin(t, e.url+chatPath, chat("not through the router"))
	}
	await(t, func() error { return differs("its queue", r.worker("holder").Get("engine_waiting").Int(), 18) })
	r.addEngine("idle", sim.Config{Instant: true})
	expect(t, "worker", r.post(chatPath, chat(words(2000))).ok(t).worker(), "idle")
}

func TestRequestsWaitInTheRouterWhileTheEngineIsFull(t *testing.T) {
	t.Parallel()
	r := startRouter(t, "--max-attempts", "1")
	e := r.addEngine("a", sim.Config{Instant: true, MaxNumSeqs: 2})
	e.inject(`{"hold":true}`)
	done := make(chan reply)
	send := func(count int) {
		for i := range count {
			go func() { done <- r.post(chatPath, chat(fmt.Sprint(i), fmt.Sprintf(`"stream":%t`, i%2 == 0))) }()
		}
	}
	send(3)
	await(t, func() error { return differs("its queue", r.worker("a").Get("engine_waiting").Int(), 1) })
	send(17)
	r.awaitWaiting(14)
	e.awaitStat("waiting", 4)

	// A worker that joins takes what waits, which an engine's own queue would have kept.
	r.addEngine("b", sim.Config{Instant: true})
	for range 14 {
		expect(t, "worker", (<-done).ok(t).worker(), "b")
	}
	e.inject("{}")
	for range 6 {
		expect(t, "worker", (<-done).ok(t).worker(), "a")
	}
	r.awaitIdle()
}

func TestRoutersThatRaceForOneWorkerSpendNoAttempts(t *testing.T) {
	t.Parallel()
	first := startRouter(t, "--max-attempts", "1")
	e := first.addEngine("a", sim.Config{Instant: true, MaxNumSeqs: 1})
	routers := []*router{first, first.startPeer("--max-attempts", "1"), first.startPeer("--max-attempts", "1")}
	e.inject(`{"hold":true}`)
	before := e.stat("received")
	done := make(chan reply)
	send := func(r *router, count int) {
		for range count {
			go func() { done <- r.post(chatPath, chat("hi", `"max_tokens":1`)) }()
		}
	}
	send(first, 5)
	for _, r := range routers {
		await(t, func() error { return differs("its queue", r.worker("a").Get("engine_waiting").Int(), 4) })
		send(r, 20)
		r.awaitWaiting(20)
	}
	e.inject("{}")
	for range 65 {
		expect(t, "attempts", (<-done).ok(t).get("metrics.routing.attempts").Int(), 1)
	}
	expect(t, "calls at the engine", e.stat("received")-before, 65)
}
