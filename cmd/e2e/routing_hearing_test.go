package e2e

import (
	"testing"

	"flotilla/worker/sim"
)

func TestAnIdleRouterKeepsHearingOfAnothersRequests(t *testing.T) {
	t.Parallel()
	first := startRouter(t)
	e := first.addEngine("a", sim.Config{Instant: true})
	second := first.startPeer()
	second.awaitState("a", "ready")
	// These use up the reports that a router is woken for.
	for range 20 {
		first.post(chatPath, chat("hi")).ok(t)
	}
	awaitSequences := func(count int64) {
		t.Helper()
		await(t, func() error { return differs("sequences", second.worker("a").Get("sequences").Int(), count) })
	}
	awaitSequences(0)
	e.inject(`{"hold":true}`)
	for range 3 {
		begin(t, first.api+chatPath, chat("hi", `"stream":true`))
	}
	awaitSequences(3)
}
