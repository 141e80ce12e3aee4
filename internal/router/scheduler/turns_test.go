package scheduler

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"flotilla/internal/protocol"
)

// behindOneSlot runs a test on a worker whose only place is taken.
func behindOneSlot(t *testing.T, change func(*Config), test func(*testing.T, *rig)) {
	t.Helper()
	inBubble(t, change, func(t *testing.T, r *rig) {
		r.join("w", 1)
		r.ask("x")
		test(t, r)
	})
}

func TestAFloodDoesNotHoldUpATrickle(t *testing.T) {
	for name, flood := range map[string]func(*Need){
		"single requests":  standing(Newcomer),
		"a hundred lists":  standing(Continuing),
		"on another route": func(n *Need) { n.Route = protocol.Routes()[1] },
	} {
		behindOneSlot(t, byDefault, func(t *testing.T, r *rig) {
			r.ask(strings.Repeat("a", 100), flood)
			r.finish(10)
			r.ask("bb")
			expect(t, name, r.finish(5), "babaa")
		})
	}
}

func TestTenantsTakeTurnsByTokens(t *testing.T) {
	behindOneSlot(t, byDefault, func(t *testing.T, r *rig) {
		r.ask("aaa", prompt(strings.Repeat("word", 2*answerCost)))
		r.ask("bbbbbbb")
		expect(t, "served", r.finish(10), "abbbabbbab")
	})
}

func TestAnUrgentRequestLeavesTheTurnsOfOthersAsTheyWere(t *testing.T) {
	for name, backlog := range map[string]Standing{"single requests": Newcomer, "lists": Continuing} {
		for _, servedBeforeB := range []bool{true, false} {
			behindOneSlot(t, byDefault, func(t *testing.T, r *rig) {
				r.ask(strings.Repeat("a", 100), standing(backlog))
				r.pass(time.Minute)
				r.ask("A", priority(-1))
				var served string
				if servedBeforeB {
					served = r.finish(1)
				}
				r.ask("b")
				expect(t, name, served+r.finish(4-len(served)), "Aaba")
			})
		}
	}
}

func TestWhatATenantIsServedElsewhereLeavesTheTurnsOfOthersAsTheyWere(t *testing.T) {
	inBubble(t, byDefault, func(t *testing.T, r *rig) {
		long := prompt(strings.Repeat("word", 20_000))
		r.join("warm", 1)
		r.ask("x", long).lease.Prefilled()
		r.join("cold", 1)
		r.join("idle", 100, serving("other", protocol.Weights{}))
		r.ask(strings.Repeat("a", 50), long)
		expect(t, "a call that does not hold out for the warm worker", r.ask("a").outcome(), "cold")
		r.ask(strings.Repeat("a", 50), model("other"))
		r.ask("b")
		expect(t, "served", r.finish(2), "ab")
	})
}

// A list asks anew for each sequence, so its waiter is always young.
func TestAListNeitherLosesNorBlocksTheShareOfThoseThatHaveAged(t *testing.T) {
	for backlog, want := range map[int]string{0: "0 10", 100: "5 5"} {
		behindOneSlot(t, byDefault, func(t *testing.T, r *rig) {
			r.ask(strings.Repeat("a", backlog))
			r.ask(strings.Repeat("u", 100), priority(-1))
			r.pass(agingStep)
			sequence := func(n *Need) { n.Standing, n.Waited = Continuing, agingStep }
			served, waiting := "", r.ask("l", sequence)
			for range 40 {
				if served += r.finish(1); waiting.outcome() != "waiting" {
					waiting = r.ask("l", sequence)
				}
			}
			expect(t, "places of the backlog and the list", fmt.Sprint(strings.Count(served, "a"), strings.Count(served, "l")), want)
		})
	}
}

func TestAnUrgentRequestPassesItsOwnOldBacklog(t *testing.T) {
	behindOneSlot(t, byDefault, func(t *testing.T, r *rig) {
		r.ask(strings.Repeat("a", 100))
		for range 3 {
			r.pass(50 * time.Second)
			r.ask("A", priority(-1))
			expect(t, "served", r.finish(2), "Aa")
		}
	})
}

func TestWaitingEarnsAShareOfThePlacesAndNeverAll(t *testing.T) {
	behindOneSlot(t, byDefault, func(t *testing.T, r *rig) {
		r.ask("llll", priority(1_000_000))
		r.ask(strings.Repeat("h", 40), priority(-1_000_000))
		r.pass(2*maxPriority*agingStep - time.Second)
		expect(t, "before it has made up the lead", r.finish(8), "hhhhhhhh")
		r.pass(time.Second)
		expect(t, "after that", r.finish(9), "hhhlhhhlh")
	})
}

func TestACallThatHasHadItsTurnGoesFirst(t *testing.T) {
	behindOneSlot(t, byDefault, func(t *testing.T, r *rig) {
		r.ask("aabb")
		r.finish(1)
		r.ask("A", standing(Returning))
		expect(t, "served", r.finish(4), "Abab")
	})
}

func TestTheBoundsTurnAwayTheFloodAndNotTheTrickle(t *testing.T) {
	tenBytes := func(n *Need) { n.Bytes = 10 }
	for name, c := range map[string]struct {
		bound func(*Config)
		flood func(*Need)
	}{
		"requests":                    {func(c *Config) { c.QueueSize = 3 }, priority(0)},
		"bytes":                       {func(c *Config) { c.QueueBytes = 30 }, priority(0)},
		"an urgent flood":             {func(c *Config) { c.QueueSize = 3 }, priority(-5)},
		"a flood for an absent model": {func(c *Config) { c.QueueSize = 3 }, func(n *Need) { n.Tenant, n.Model = "b", "absent" }},
	} {
		behindOneSlot(t, c.bound, func(t *testing.T, r *rig) {
			r.ask("aaaa", tenBytes, c.flood)
			trickle := r.ask("b", tenBytes)
			r.ask("a", tenBytes, c.flood)
			expect(t, name+": turned away", r.count(ErrFull.Error()), 3)
			expect(t, name+": the trickle", trickle.outcome(), "waiting")
		})
	}
}

func TestWhatHasBeenLetInTakesNoRoomInTheQueue(t *testing.T) {
	behindOneSlot(t, func(c *Config) { c.QueueSize = 2 }, func(t *testing.T, r *rig) {
		r.ask("aaa", standing(Continuing))
		r.ask("aaa", standing(Returning))
		r.ask("aa")
		expect(t, "turned away", r.count(ErrFull.Error()), 0)
		expect(t, "one more", r.ask("a").outcome(), ErrFull.Error())
	})
}

func TestARequestLargerThanTheQueueDisplacesNobody(t *testing.T) {
	behindOneSlot(t, func(c *Config) { c.QueueBytes = 30 }, func(t *testing.T, r *rig) {
		small := r.ask("a", priority(1))
		expect(t, "the large one", r.ask("a", func(n *Need) { n.Bytes = 31 }).outcome(), ErrFull.Error())
		expect(t, "the small one", small.outcome(), "waiting")
	})
}

func TestEverNewCredentialsNeitherStarveAnOldClientNorPileUp(t *testing.T) {
	behindOneSlot(t, byDefault, func(t *testing.T, r *rig) {
		const queued = 50
		strangers := 0
		stranger := func(n *Need) { strangers++; n.Tenant = Guest(fmt.Sprint("Bearer ", strangers)) }
		r.ask(strings.Repeat("s", queued), stranger)
		r.ask("ooooo", func(n *Need) { n.Tenant = Guest("Bearer old") })
		var served string
		for range 5 * (guests + queued) {
			r.ask("s", stranger)
			served += r.finish(1)
		}
		expect(t, "served of the old client's", strings.Count(served, "o"), 5)
		expect(t, "tenants are bounded", len(r.turns.tenants) <= guests+1, true)
	})
}
