package e2e

import (
	"fmt"
	"testing"

	"flotilla/worker/sim"
)

func (r *router) awaitWaiting(count float64) {
	r.t.Helper()
	await(r.t, func() error { return differs("waiting", r.scrape().sum("flotilla_requests_waiting"), count) })
}

func TestWithoutWorkersARequestWaitsAndThenGets503(t *testing.T) {
	t.Parallel()
	got := startRouter(t, "--no-worker-timeout", "10ms").post(chatPath, chat("hi", `"model":"anything"`))
	expect(t, "status", got.status, 503)
	expect(t, "has Retry-After", got.header.Get("Retry-After") != "", true)

	r := startRouter(t, "--no-worker-timeout", "1h", "--sse-keep-alive-interval", "1ms")
	done := make(chan reply)
	go func() { done <- r.post(chatPath, chat("hi", withUsage, `"model":"another"`)) }()
	go func() { done <- r.post(chatPath, chat("hi", `"model":"flotilla-sim"`)) }()
	r.awaitWaiting(2)
	r.addEngine("a", sim.Config{Instant: true})
	expect(t, "the statuses of a wrong and a right model", (<-done).status+(<-done).status, 404+200)
}

func TestCallsBeyondTheSlotsWaitAndBeyondTheQueueGet429(t *testing.T) {
	t.Parallel()
	r := startRouter(t, "--max-concurrent-requests", "4", "--queue-size", "7")
	e := r.addEngine("a", sim.Config{Instant: true})
	e.inject(`{"hold":true}`)
	before := e.stat("received")
	done := make(chan reply)
	for i := range 10 {
		go func() { done <- r.post(chatPath, chat(fmt.Sprint(i))) }()
	}
	r.awaitWaiting(6)
	leave := begin(t, r.api+chatPath, chat("leaves while queued"))
	r.awaitWaiting(7)

	full := r.post(chatPath, chat("one too many"))
	expect(t, "refusal", fmt.Sprint(full.status, " ", full.header.Get("Retry-After")), "429 1")
	get(t, r.api+"/health").ok(t)
	get(t, r.api+"/v1/models").ok(t)

	leave()
	r.awaitWaiting(6)
	e.inject("{}")
	for range 10 {
		(<-done).ok(t)
	}
	expect(t, "calls at the engine", e.stat("received")-before, 10)
}

func TestAListDoesNotTimeOutBehindItsOwnParts(t *testing.T) {
	t.Parallel()
	r := startRouter(t, "--max-concurrent-requests", "1", "--queue-timeout", "200ms")
	r.addEngine("a", sim.Config{})
	// Each part takes at least 16 steps of 10 ms.
	expect(t, "choices", r.post(completionPath, `{"prompt":["a","b","c","d","e","f"],"ignore_eos":true}`).ok(t).get("choices.#").Int(), 6)
}

func TestOnlyTheQueueTimeoutEndsAWaitForABusyFleet(t *testing.T) {
	t.Parallel()
	r := startRouter(t, "--max-concurrent-requests", "1", "--no-worker-timeout", "1ms", "--queue-timeout", "500ms")
	e := r.addEngine("a", sim.Config{Instant: true})
	e.inject(`{"hold":true}`)
	begin(t, r.api+chatPath, chat("first"))
	e.awaitStat("running", 1)
	expect(t, "status", r.post(chatPath, chat("second")).status, 503)
	expect(t, "refusals", r.scrape().sum("flotilla_refusals_total", `reason="queue_timeout"`), 1)
}

func TestAnExpectedModelIsWaitedForBesideOthers(t *testing.T) {
	t.Parallel()
	r := startRouter(t, "--expect-model", "cold", "--no-worker-timeout", "1h")
	r.addEngine("a", sim.Config{Instant: true})
	demand := func() string { return fmt.Sprint(r.scrape().samples("flotilla_requests_waiting", `"cold"`)) }
	expect(t, "demand before anyone asks", demand(), `[flotilla_requests_waiting{model_name="cold"} 0]`)
	r.post(chatPath, chat("hi", `"model":"another"`)).refused(t, 404, "does not exist")

	waiter := later(func() reply { return r.post(chatPath, chat("hi", `"model":"cold"`)) })
	r.awaitWaiting(1)
	expect(t, "demand", demand(), `[flotilla_requests_waiting{model_name="cold"} 1]`)
	r.post(chatPath, chat("hi", `"model":"flotilla-sim"`)).ok(t)
	r.addEngine("b", sim.Config{Instant: true, Model: "cold"})
	expect(t, "worker", (<-waiter).ok(t).worker(), "b")

	impatient := r.startPeer("--expect-model", "never", "--no-worker-timeout", "1ms")
	impatient.awaitState("a", "ready")
	impatient.post(chatPath, chat("hi", `"model":"never"`)).refused(t, 503, "--no-worker-timeout")
}
