package e2e

import (
	"fmt"
	"testing"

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
