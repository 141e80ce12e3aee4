package e2e

import (
	"fmt"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"flotilla/worker/sim"
)

// Gossip finds the dead one at a time, so it still lists some of them when the limit rises.
func TestDeadWorkersFreeTheLimitBeforeGossipHasLostThem(t *testing.T) {
	t.Parallel()
	const dead = 20
	r := startRouter(t)
	r.addEngine("large", sim.Config{Instant: true, MaxModelLen: 4096})
	machine := r.startWorker("small", "--engine-url", startEngine(t, sim.Config{Instant: true, MaxModelLen: 512, DataParallelSize: dead}).url)
	for rank := range dead {
		r.awaitState(fmt.Sprint("small-rank", rank), "ready")
	}
	expect(t, "the limit", r.limit(), 512)

	machine.kill()
	killed := time.Now()
	var status gjson.Result
	await(t, func() error {
		status = gjson.Parse(get(t, r.admin+"/status").body)
		return differs("the limit", status.Get("models.0.max_model_len").Int(), 4096)
	})
	t.Logf("the limit rose after %v", time.Since(killed).Round(100*time.Millisecond))
	expect(t, "some of the dead are still listed", status.Get("workers.#").Int() > 1, true)
	r.post(completionPath, completion(words(600))).ok(t)
}
