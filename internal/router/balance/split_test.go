package balance

import (
	"fmt"
	"math"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"flotilla/internal/metrics"
	"flotilla/internal/protocol"
)

// anyRole is a pool in which each worker may prefill for each other.
func anyRole(b *Balancer, accounts []*Account) *Pool { return paired(b, accounts, accounts, false) }

func paired(b *Balancer, prefillers, decoders []*Account, required bool) *Pool {
	pool := b.NewPool(decoders)
	pool.Pair(slices.Repeat([]Pairing{{Prefillers: b.NewPool(prefillers), Required: required}}, len(decoders)))
	return pool
}

// busyDecoder returns a pool of one worker that decodes 20 sequences, and the idle one that could prefill for it.
func busyDecoder() (b *Balancer, pool *Pool, prefiller, decoder *Account) {
	b, accounts := newFleet(Auto, 2)
	warm(accounts, gpu, gpu)
	accounts[1].Report(protocol.Load{Requests: 20, ContextTokens: 20_000})
	return b, paired(b, accounts[:1], accounts[1:], false), accounts[0], accounts[1]
}

// try books a prompt, settles a split as told, and ends the call. It reports whether it was split.
func try(b *Balancer, pool *Pool, prompt string, settlement protocol.Settlement) bool {
	_, booking := b.Book(pool, stream(prompt), 0)
	if booking.Prefiller != nil {
		booking.Prefiller.Release(nil)
		booking.Settle(settlement)
	}
	booking.Release(nil)
	return booking.Prefiller != nil
}

func took(duration time.Duration) protocol.Settlement {
	return protocol.Settlement{Outcome: protocol.TransferDone, Took: &duration}
}

func TestOnlyAPromptThatWouldStallOthersIsSplit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, pool, prefiller, decoder := busyDecoder()
		quick := took(20 * time.Millisecond)
		if !try(b, pool, text("long", 8000), quick) {
			t.Error("a long prompt stalls a busy worker beside an idle one")
		}
		if try(b, pool, "hi", quick) {
			t.Error("a prompt of one token is split")
		}
		serve(decoder, gpu, "cached", 8000, 2, metrics.SourceEngine)
		if try(b, pool, text("cached", 8000), quick) {
			t.Error("a prompt that the decoding worker holds is split")
		}
		prefiller.Report(protocol.Load{Requests: 30, Prefills: 30, QueuedTokens: 300_000})
		if try(b, pool, text("queued", 8000), quick) {
			t.Error("a prompt is sent behind 15 s of prefills")
		}
		prefiller.Report(protocol.Load{})
		decoder.Report(protocol.Load{})
		if try(b, pool, text("idle", 8000), quick) {
			t.Error("a prompt is split on an idle fleet")
		}
	})
}

func TestTheTimeOfATransferIsLearned(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, accounts := newFleet(Auto, 2)
		warm(accounts, gpu, gpu)
		pool := paired(b, accounts[:1], accounts[1:], true)
		try(b, pool, text("handshake", 1000), took(30*time.Second))
		for i := range 60 {
			tokens := 500 << (i % 6)
			try(b, pool, text(i, tokens), took(50*time.Millisecond+time.Duration(tokens)*100*time.Microsecond))
		}
		got := b.transfer.between(accounts[0], accounts[1], gpu, time.Now())
		for _, tokens := range []float64{1000, 16000} {
			if seconds, want := got.each+got.token*tokens, 0.05+tokens*100e-6; math.Abs(seconds/want-1) > 0.25 {
				t.Errorf("%v tokens are thought to take %.3f s, and take %.3f", tokens, seconds, want)
			}
		}
	})
}

func TestABadLinkIsGivenUpAndLaterTriedAgain(t *testing.T) {
	for name, settlement := range map[string]protocol.Settlement{"slow": took(time.Minute), "failing": {Outcome: protocol.TransferFailed}, "unserved": {Outcome: protocol.TransferNoTicket}} {
		synctest.Test(t, func(t *testing.T) {
			b, pool, prefiller, decoder := busyDecoder()
			splits := 0
			for i := range 100 {
				if try(b, pool, text(i, 8000), settlement) {
					splits++
				}
			}
			if splits == 0 || splits > 15 {
				t.Errorf("%d of 100 prompts were split over a %s link", splits, name)
			}
			time.Sleep(fitLife)
			warm([]*Account{prefiller, decoder}, gpu, gpu)
			if !try(b, pool, text("later", 8000), settlement) {
				t.Errorf("a %s link gets no second chance", name)
			}
		})
	}
}

func TestWorkersOfAnyRoleStopSplittingOverALinkThatIsSlowerThanComputing(t *testing.T) {
	for _, c := range []struct {
		slowness      float64
		fixed, splits bool
	}{{0.5, false, true}, {3, false, false}, {3, true, true}} {
		synctest.Test(t, func(t *testing.T) {
			b, pool, prefiller, decoder := busyDecoder()
			both := []*Account{prefiller, decoder}
			for i := range 4 * mostlyLate {
				tokens := 500 << (i % 6)
				stall := map[bool]float64{true: 1}[i%3 == 0] // as any link has
				try(b, paired(b, both[:1], both[1:], true), text(i, tokens), took(seconds(stall+gpu.step+c.slowness*gpu.time(prefillOf(tokens, 0)))))
			}
			if !c.fixed {
				pool = anyRole(b, both)
			}
			if splits := b.splitsIn(pool, time.Now().Add(slowLinkRest-time.Second)); splits != c.splits {
				t.Errorf("%+v: splits is %v", c, splits)
			}
			another := b.NewPool(both)
			if another.Pair(slices.Repeat([]Pairing{{Prefillers: b.NewPool(both), Kind: "another model"}}, 2)); !b.splitsIn(another, time.Now()) {
				t.Errorf("%+v: another model is not split", c)
			}
			if !b.splitsIn(pool, time.Now().Add(slowLinkRest)) {
				t.Errorf("%+v: the link gets no second chance", c)
			}
		})
	}
}

func TestALinkTakesOneTransferUntilOneHasArrived(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, pool, _, _ := busyDecoder()
		_, first := b.Book(pool, stream(text("first", 8000)), 0)
		first.Prefiller.Release(nil)
		if try(b, pool, text("second", 8000), took(0)) {
			t.Error("a second prompt follows one that may never arrive")
		}
		if first.Release(nil); !try(b, pool, text("third", 8000), took(0)) {
			t.Error("a cancelled split still holds the link")
		}
	})
}

func TestAPromptIsBookedWhereItIsComputed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, pool, prefiller, decoder := busyDecoder()
		queues := func() string {
			return fmt.Sprint(prefiller.Statement().Total.QueuedTokens > 0, decoder.Statement().Total.QueuedTokens > 0)
		}
		try(b, pool, text("proof", 8000), took(20*time.Millisecond))
		_, first := b.Book(pool, stream(text("a", 8000)), 0)
		if queues() != "true false" || !first.Prefiller.Work.PrefillOnly {
			t.Errorf("prefills are queued: %s", queues())
		}
		// The decoding worker does not have it yet, and would compute it.
		if !try(b, pool, text("a", 8000), protocol.Settlement{Outcome: protocol.TransferUnused}) {
			t.Error("the same prompt ran whole while the first was on its way")
		}
		first.Prefiller.Release(nil)
		if first.Settle(protocol.Settlement{Outcome: protocol.TransferNoTicket}); queues() != "false true" {
			t.Errorf("after a failed prefill, prefills are queued: %s", queues())
		}
		if first.Release(nil); queues() != "false false" {
			t.Errorf("at the end, prefills are queued: %s", queues())
		}
	})
}

func TestAPrefillsOneTokenIsNoAnswer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, pool, prefiller, _ := busyDecoder()
		before := prefiller.output
		_, booking := b.Book(pool, stream(text("a", 8000)), 0)
		booking.Prefiller.Release(served(metrics.Usage{Prompt: 8000, Completion: 1}, metrics.Timing{}))
		if prefiller.output != before {
			t.Errorf("the mean answer has gone from %v to %v", before, prefiller.output)
		}
	})
}

func TestEachSideOfASplitHasItsPolicy(t *testing.T) {
	b, accounts := newFleet(Auto, 5)
	pool, got := paired(b.WithSplitPolicies(RoundRobin, ConsistentHash), accounts[:3], accounts[3:], true), map[string]int{}
	for range 6 {
		chosen, booking := b.Book(pool, stream(text("same", 2000)), 0)
		got[fmt.Sprint(booking.PrefillerAt, ">", chosen)]++
	}
	if all := fmt.Sprint(got); all != "map[0>0:2 1>0:2 2>0:2]" && all != "map[0>1:2 1>1:2 2>1:2]" {
		t.Errorf("the pairs are %s", all)
	}
}

func TestALargePoolHasAPartnerUnderEveryPolicy(t *testing.T) {
	for _, policy := range []Policy{Auto, LeastPrefill, LeastLoad, PowerOfTwo, RoundRobin, Random, ConsistentHash} {
		b, accounts := newFleet(policy, largestScanned+1)
		pool := paired(b, accounts, accounts, true)
		for i := range 40 {
			chosen, booking := b.Book(pool, stream(text(i, 100)), 0)
			if booking == nil || booking.PrefillerAt == chosen {
				t.Fatalf("%s finds no pair for request %d", policy, i)
			}
		}
	}
}

// A fleet of 24 is picked from by shortlists.
func TestWorkersOfAnyRoleSortThemselves(t *testing.T) {
	for _, workers := range []int{8, 24} {
		m := model{policy: Auto, speeds: slices.Repeat([]speed{gpu}, workers), poolOf: (*Balancer).NewPool, traffic: shortPrompts, perWorkerSecond: 8, lasts: 30 * time.Second}
		_, whole := m.run(1)
		m.poolOf, m.tokenTransfer = anyRole, 3e-6
		_, quick := m.run(1)
		m.tokenTransfer = 3 * gpu.token
		if _, slow := m.run(1); slow.mean() < 0.95*whole.mean() {
			t.Errorf("%d workers go on splitting over a link that is slower than computing", workers)
		}
		m.tokenTransfer = 3e-3
		_, slow := m.run(1)
		if quick.mean() > 0.93*whole.mean() || slow.mean() > 1.03*whole.mean() {
			t.Errorf("%d workers take %.3f s without roles, %.3f with a quick link and %.3f with a useless one", workers, whole.mean(), quick.mean(), slow.mean())
		}
	}
}
