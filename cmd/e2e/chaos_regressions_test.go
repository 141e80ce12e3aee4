package e2e

import (
	"syscall"
	"testing"
	"time"

	"flotilla/worker/sim"
)

// A router that was cut off sent a request down one dead link after another, until
// its attempts were spent and it was quarantined.
func TestALinkThatWasAlreadySilentCostsNoAttempt(t *testing.T) {
	t.Parallel()
	r := startRouter(t, "--max-attempts", "1")
	e := r.addEngine("a", sim.Config{Instant: true})
	e.worker.freeze()
	time.Sleep(time.Second) // into the silence, and well before its end
	answered := make(chan reply, 1)
	go func() { answered <- r.post(chatPath, chat("hi")) }()
	await(t, func() error { return differs("ready while frozen", r.worker("a").Get("state").Str == "ready", false) })
	e.worker.signal(syscall.SIGCONT)
	(<-answered).ok(t)
}

// The workers of a machine that died were noticed one by one. A request was sent to
// each in turn, and was quarantined for their deaths.
func TestAWorkerThatWasAlreadyDeadCostsARetryNothing(t *testing.T) {
	t.Parallel()
	r := startRouter(t, "--max-attempts", "2", "--no-worker-timeout", "10m")
	first := r.addEngine("first", sim.Config{Instant: true})
	first.inject(`{"hold":true}`)
	answered := make(chan reply, 1)
	go func() { answered <- r.post(chatPath, chat("hi")) }()
	first.awaitStat("running", 1)

	second := r.addEngine("second", sim.Config{Instant: true})
	second.worker.freeze()
	first.worker.kill()
	await(t, func() error {
		seen := r.worker("second")
		return differs("tried or noticed", seen.Get("in_flight").Int() > 0 || seen.Get("state").Str != "ready", true)
	})
	second.worker.kill()
	r.addEngine("spare", sim.Config{Instant: true})
	expect(t, "workers", (<-answered).ok(t).get("metrics.routing.workers").Raw, `["first","spare"]`)
}
