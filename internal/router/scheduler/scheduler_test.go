package scheduler

import (
	"context"
	"fmt"
	"runtime"
	"strings"
	"testing"
	"time"

	"flotilla/internal/protocol"
	"flotilla/internal/router/fleet"
)

func TestANeedGoesOnlyWhereItFits(t *testing.T) {
	measured := func(text string) *protocol.Measurement {
		return &protocol.Measurement{Text: text, Checkpoint: protocol.Checkpoint{ID: text}}
	}
	others := func(n *Need) { n.Barred.StartIDs = []string{"old", "twin", "new"} }
	bound := func(n *Need) { n.Weights = &protocol.Weights{Stamp: "old"} }
	for name, c := range map[string]struct {
		need []func(*Need)
		want string
	}{
		"a holder":                  {[]func(*Need){func(n *Need) { n.Holder = "new" }}, "new"},
		"another model":             {[]func(*Need){model("other")}, "other"},
		"a model that is not there": {[]func(*Need){model("absent")}, "waiting"},
		"a route that none has":     {[]func(*Need){func(n *Need) { n.Route.Path = "/none" }}, ErrNoFit.Error()},
		"weights, measured since":   {[]func(*Need){bound, func(n *Need) { n.Barred.StartIDs = []string{"old"} }}, "twin"},
		"an adapter of one engine":  {[]func(*Need){bound, func(n *Need) { n.PicksAdapter, n.Barred.StartIDs = true, []string{"old"} }}, ErrNoFit.Error()},
		"the one not tried yet":     {[]func(*Need){func(n *Need) { n.Disfavoured.StartIDs = []string{"old", "new"} }}, "twin"},
		"too long for the small":    {[]func(*Need){others}, ErrNoFit.Error()},
		"cut, and short enough":     {[]func(*Need){others, func(n *Need) { n.Length = 512 }}, "small"},
		"cut, and a token too long": {[]func(*Need){others, func(n *Need) { n.Length = 513 }}, ErrNoFit.Error()},
		"cut, with a large one":     {[]func(*Need){func(n *Need) { n.Length, n.Barred.StartIDs = 512, []string{"old", "twin"} }}, "new"},
		"another kind of engine": {[]func(*Need){func(n *Need) {
			n.Disfavoured = Workers{StartIDs: []string{"new"}, Kinds: []string{KindOf(&fleet.Worker{Status: protocol.Status{MaxModelLen: 4096}}, 4096)}}
		}}, "new"},
	} {
		inBubble(t, byDefault, func(t *testing.T, r *rig) {
			r.join("old", 1, serving("m", protocol.Weights{Stamp: "old", Measured: measured("a")}))
			r.join("twin", 1, serving("m", protocol.Weights{Stamp: "twin", Measured: measured("a")}))
			r.join("new", 1, serving("m", protocol.Weights{Stamp: "new", Measured: measured("b")}), func(w *fleet.Worker) { w.Engine = "sglang" })
			r.join("small", 1, limit(512))
			r.join("other", 1, serving("other", protocol.Weights{}))
			expect(t, name, r.ask("a", c.need...).outcome(), c.want)
		})
	}
}

func TestAWaiterFollowsTheFleet(t *testing.T) {
	inBubble(t, byDefault, func(t *testing.T, r *rig) {
		r.join("large", 1)
		r.ask("x")
		free, bound := r.ask("a"), r.ask("b", func(n *Need) { n.Weights = &protocol.Weights{Stamp: "1"} })
		r.join("small", 1, limit(512))
		expect(t, "while a worker of its limit is left", free.outcome(), "waiting")
		r.leave("large")
		expect(t, "after that", fmt.Sprint(free.outcome(), " ", free.lease.Fit.Limit), "small 512")
		expect(t, "one that is bound to what it has begun", bound.outcome(), ErrNoFit.Error())
	})
}

func TestEachWaitHasItsBound(t *testing.T) {
	inBubble(t, func(c *Config) { c.QueueTimeout = time.Minute }, func(t *testing.T, r *rig) {
		impatient := func(n *Need) { n.NoWorkerWait = 10 * time.Second }
		r.join("w", 1, func(w *fleet.Worker) { w.Paused = protocol.Paused })
		first := r.ask("a", impatient)
		expect(t, "a call that needs no running model", r.ask("a", func(n *Need) { n.Route.SkipsModel = true }).outcome(), "w")
		r.pass(40 * time.Second)
		second := r.ask("a", impatient)
		r.pass(20 * time.Second)
		expect(t, "behind a paused worker", first.outcome(), ErrBusy.Error())

		r.change("w", state(protocol.StateUnhealthy))
		r.pass(9 * time.Second)
		expect(t, "time with a worker is not time without", second.outcome(), "waiting")
		r.pass(time.Second)
		expect(t, "without a worker", second.outcome(), ErrNoWorker.Error())
		expect(t, "with no patience", r.ask("a", func(n *Need) { n.NoWorkerWait = 0 }).outcome(), ErrNoWorker.Error())

		leaving := r.ask("a")
		leaving.cancel()
		r.settle()
		expect(t, "cancelled", fmt.Sprint(leaving.outcome(), r.Waiting()), "context canceledmap[]")
	})
}

func TestACallWithoutAPromptNeedsNoRoomButALease(t *testing.T) {
	behindOneSlot(t, func(c *Config) { c.MaxLeases = 2 }, func(t *testing.T, r *rig) {
		r.ask("a")
		noPrompt := func(n *Need) { n.Demand.Prompt = nil }
		expect(t, "the first", r.ask("a", noPrompt).outcome(), "w")
		expect(t, "the second", r.ask("a", noPrompt).outcome(), "waiting")
	})
}

func TestAWaiterThatHoldsOutForItsCacheBlocksNobody(t *testing.T) {
	for _, freed := range []bool{true, false} {
		inBubble(t, byDefault, func(t *testing.T, r *rig) {
			long := prompt(strings.Repeat("word", 20_000))
			r.join("warm", 1)
			first := r.ask("a", long)
			first.lease.Prefilled()
			r.join("cold", 2)
			holding := r.ask("a", long)
			expect(t, "the next in line", r.ask("a").outcome(), "cold")
			r.pass(time.Second)
			expect(t, "after a second", holding.outcome(), "waiting")
			if freed {
				r.release(first)
				expect(t, "once its worker has room", holding.outcome(), "warm")
			} else {
				r.pass(5 * time.Second)
				expect(t, "once waiting has cost as much as it saves", holding.outcome(), "cold")
			}
		})
	}
}

func TestAMuchSlowerWorkerGetsOnlyWhatWouldWaitLonger(t *testing.T) {
	for timeout, patience := range map[time.Duration]time.Duration{time.Hour: 70 * time.Second, 20 * time.Second: 9 * time.Second} {
		inBubble(t, func(c *Config) { c.QueueTimeout = timeout }, func(t *testing.T, r *rig) {
			for name, gap := range map[string]time.Duration{"fast": 10 * time.Millisecond, "slow": 200 * time.Millisecond} {
				r.join(name, 8)
				r.worker(name).Account.Report(protocol.Load{Limit: 8, TokenGap: gap})
			}
			r.ask(strings.Repeat("a", 60))
			r.pass(patience)
			expect(t, "on each", fmt.Sprint(r.count("fast"), r.count("slow")), "8 0")
			r.pass(8 * time.Second)
			expect(t, "once the backlog has stood", fmt.Sprint(r.count("fast"), r.count("slow")), "8 8")
		})
	}
}

func TestASuspectSharesItsEngineWithNoOtherAccusedBody(t *testing.T) {
	inBubble(t, byDefault, func(t *testing.T, r *rig) {
		for _, name := range []string{"rank0", "rank1"} {
			r.join(name, 8, func(w *fleet.Worker) { w.EngineID = "engine" })
		}
		witness := func(name string) func(*Need) { return func(n *Need) { n.Accused = name } }
		suspect := func(name string) func(*Need) { return func(n *Need) { n.Accused, n.Suspect = name, true } }
		first := r.ask("v", witness("v"))
		expect(t, "a lone witness is apart", first.lease.Apart(), true)
		second := r.ask("w", witness("w"))
		tried := r.ask("x", suspect("x"))
		r.release(second)
		expect(t, "and no longer once it has met another", first.lease.Apart(), false)
		expect(t, "a suspect, while a witness runs", tried.outcome(), "waiting")
		r.release(first)
		expect(t, "a witness, while a suspect runs", r.ask("w", witness("w"), priority(1)).outcome(), "waiting")
		other := r.ask("y", suspect("y"))
		expect(t, "another sequence of the same body", r.ask("x", suspect("x")).lease.Work().Suspect, "x")
		expect(t, "a request under no suspicion runs", r.ask("a").lease != nil, true)
		expect(t, "another suspect", other.outcome(), "waiting")
		expect(t, "the first is apart", tried.lease.Apart(), true)
		expect(t, "once it has ended", r.finish(2), "y")
	})
}

func TestLookingForWorkCostsTheLinesAndNotTheWaiters(t *testing.T) {
	behindOneSlot(t, byDefault, func(t *testing.T, r *rig) {
		r.join("large", 1, limit(8192), state(protocol.StateUnhealthy))
		for i := range 1000 {
			r.ask("a", model("absent"))
			r.ask("b", func(n *Need) { n.Length = 100 + i })
		}
		expect(t, "waiting", fmt.Sprint(r.Waiting()), "map[absent:1000 m:1000]")
		r.Scheduler.mu.Lock()
		expect(t, "lines to look at", len(r.live), 1)
		r.Scheduler.mu.Unlock()
		before := r.picks.Load()
		r.pass(time.Minute)
		r.publish()
		r.finish(10)
		expect(t, "picks for ten places", r.picks.Load()-before, 10)
	})
}

func TestAwaitEndsWhenTheViewCanTell(t *testing.T) {
	inBubble(t, byDefault, func(t *testing.T, r *rig) {
		var calls []*call
		for _, sought := range []Sought{
			{Model: "m"}, {Response: (&protocol.Request{}).NewResponseID("late")}, {Model: "unknown"}, {Response: "chosen"}, {Model: "cold", Expected: true},
		} {
			calls = append(calls, r.start("", func(ctx context.Context) (*Lease, error) { return nil, r.Await(ctx, needOf("a").Ticket, sought) }))
		}
		ended := func() (marks string) {
			for _, c := range calls {
				marks += c.outcome()[:1]
			}
			return marks
		}
		r.pass(time.Minute)
		expect(t, "in an empty fleet", fmt.Sprint(ended(), r.Waiting()), "wwwwwmap[:4 cold:1]")
		r.join("first", 1)
		expect(t, "with the first worker", ended(), "dwwww")
		r.join("late", 1, state(protocol.StateStarting), limit(0))
		r.pass(2 * shortestDiscovery)
		expect(t, "while another has yet to say what it has", ended(), "ddwww")
		r.change("late", state(protocol.StateReady))
		expect(t, "once it has", ended(), "ddddw")
		r.join("cold", 1, serving("cold", protocol.Weights{}))
		expect(t, "with the expected model", ended(), "ddddd")
	})
}

// BenchmarkBesideWaiters is one call's way through the scheduler, while others wait for a model that has no worker.
func BenchmarkBesideWaiters(b *testing.B) {
	for _, waiters := range []int{0, 5000} {
		b.Run(fmt.Sprint(waiters), func(b *testing.B) {
			r := newRig(b.Context(), func() {}, byDefault)
			for i := range 8 {
				r.join(fmt.Sprint(i), 8)
			}
			r.ask(strings.Repeat("a", waiters), model("absent"))
			for r.Waiting()["absent"] < waiters {
				runtime.Gosched()
			}
			need := needOf("b")
			for b.Loop() {
				lease, _ := r.Acquire(b.Context(), need)
				lease.Prefilled()
				lease.Release(nil)
				r.WakeForRoom()
			}
		})
	}
}
