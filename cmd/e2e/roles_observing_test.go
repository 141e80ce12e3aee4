package e2e

import (
	"fmt"
	"testing"
	"time"

	"flotilla/worker/sim"
)

func TestASplitCountsOnceAndShowsBothLegs(t *testing.T) {
	t.Parallel()
	f := startSimPair(t, sim.Config{NumSpeculativeTokens: 3})
	var total tokens
	for _, stream := range []string{`"stream":false`, withUsage} {
		// The prefill engine, which is scheduled at once, is held for a known time.
		f.p.inject(`{"hold":true}`)
		answered := later(func() reply { return f.post(chatPath, greedyOn("seen", stream)) })
		f.p.awaitStat("running", 1)
		began, seen := time.Now(), f.scrape()
		expect(t, "tokens await their prefill", seen.sum("flotilla_role_queued_tokens", `role="prefill"`) > 0, true)
		expect(t, "tokens that wait on the decode side", seen.sum("flotilla_role_queued_tokens", `role="decode"`), 0)
		expect(t, "sequences on the decode side", seen.sum("flotilla_role_sequences", `role="decode"`), 1)
		held := time.Since(began).Seconds() * 1000
		f.p.inject(`{}`)

		got := (<-answered).ok(t)
		m := got.get("metrics")
		total.add(got.usage())
		expect(t, "the route", routeOf(got)+got.worker(), fromPToD+"d")
		expect(t, "the output", m.Get("request.num_generation_tokens").Int(), 20)
		expect(t, "it has speculation", m.Get("speculative_decoding.num_draft_tokens").Int() > 0, true)
		first, transfer, queue := m.Get("time_to_first_token_ms").Num, m.Get("routing.transfer_time_ms").Num, m.Get("queue_time_ms").Num
		if transfer <= 0 || queue <= 0 || first < held+transfer || first+queue > 1000*m.Get("request.first_token_latency").Num {
			t.Errorf("after a prefill of at least %v ms, the times do not add up: %s", held, m.Raw)
		}
		expect(t, "the log line", f.requestLine(got.header).Get("[worker,prefill_worker,transfer,attempts]").Raw, `["d","p","done",1]`)
	}

	seen := f.scrape()
	expect(t, "the second prompt was cached", total[1] > 0, true)
	for name, want := range map[string][2]int64{
		"vllm:prompt_tokens_total": {total[0], 0}, "vllm:prefix_cache_hits_total": {total[1], 0},
		"vllm:request_prefill_kv_computed_tokens_sum": {total[0] - total[1], 0},
		"vllm:generation_tokens_total":                {0, 40}, "vllm:request_success_total": {0, 2}, "vllm:request_prefill_time_seconds_count": {0, 2},
		"flotilla_prefills_total": {2, 0}, "flotilla_transfers_total": {0, 2}, "flotilla_transfer_tokens_total": {0, total[0]}, "flotilla_worker_role": {1, 1},
	} {
		expect(t, name+" of p and d", [2]int64{int64(seen.sum(name, `engine="p"`)), int64(seen.sum(name, `engine="d"`))}, want)
	}
	expect(t, "timed transfers", seen.sum("flotilla_transfer_duration_seconds_count"), 2)
	expect(t, "the workers", f.inStatus("workers.#.[name,role,worker_type,served]"), `[["d","decode","decode",2],["p","prefill","prefill",2]]`)
	f.awaitPrinted(fmt.Sprintf("Transfers 2 done (%d tokens", total[0]), "flotilla-sim prefill 1/1 0 0", "p > d (")
}

func TestWaitingRequestsCountUnderTheRoleThatTheyLack(t *testing.T) {
	t.Parallel()
	f := startSimPair(t, sim.Config{MaxNumSeqs: 1})
	for _, c := range []struct {
		held         *engine
		fault        string
		lacks, other string
	}{{f.p, `{"hold":true}`, `role="prefill"`, `role="decode"`}, {f.d, `{"hold_after_tokens":3}`, `role="decode"`, `role="prefill"`}} {
		c.held.inject(c.fault)
		// They come one by one, until the held worker is full.
		var leaves []func()
		await(t, func() error {
			seen := f.scrape()
			if seen.sum("flotilla_requests_waiting") == 0 {
				leaves = append(leaves, begin(t, f.api+chatPath, greedyOn(fmt.Sprint(len(leaves)), withUsage)))
			}
			waiting := [2]bool{seen.sum("flotilla_role_requests_waiting", c.lacks) > 0, seen.sum("flotilla_role_requests_waiting", c.other) > 0}
			return differs("requests wait for "+c.lacks+" and "+c.other, waiting, [2]bool{true, false})
		})
		for _, leave := range leaves {
			leave()
		}
		c.held.inject(`{}`)
		f.awaitIdle()
		f.awaitWaiting(0)
	}
}
