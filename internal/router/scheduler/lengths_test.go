package scheduler

import (
	"testing"

	"flotilla/internal/protocol"
	"flotilla/internal/router/fleet"
)

// inUnequalFleet runs a test under --length-policy fit, with a small and a large worker that have room for one call each.
func inUnequalFleet(t *testing.T, change func(*Config), test func(*testing.T, *rig)) {
	t.Helper()
	inBubble(t, change, func(t *testing.T, r *rig) {
		r.bounds.Policy = fleet.LengthFit
		r.join("small", 1, limit(512))
		r.join("large", 1)
		test(t, r)
	})
}

// lengths gives a need the length that a worker has found, and the one that the router estimates.
func lengths(found, estimate int) func(*Need) {
	return func(n *Need) { n.ByLength, n.Length, n.Estimate = true, found, estimate }
}

var short, long = lengths(0, 100), lengths(0, 2000)

func TestShortCallsUseALargeWorkerOnlyWhileNoLongOneWaits(t *testing.T) {
	inUnequalFleet(t, byDefault, func(t *testing.T, r *rig) {
		r.ask("ab", short)
		expect(t, "short calls on the idle large worker", r.count("large"), 1)
		r.ask("cde", short)
		r.ask("XY", long)
		next := func(worker string) (served string) {
			before := r.ended()
			for _, c := range before {
				if c.outcome() == worker {
					r.release(c)
				}
			}
			for _, c := range r.ended()[len(before):] {
				served += c.name
			}
			return served
		}
		expect(t, "the order", next("large")+next("small")+next("large")+next("large")+next("small"), "XcYde")
	})
}

func TestAShortCallThatOnlyALargeWorkerCanServeKeepsItsTurn(t *testing.T) {
	inUnequalFleet(t, byDefault, func(t *testing.T, r *rig) {
		r.ask("X", long)
		r.ask("a", short, func(n *Need) { n.Holder = "large" })
		r.ask("YZ", long)
		expect(t, "the order", r.finish(3), "aYZ")
	})
}

func TestLongCallsDoNotTakeEveryLeaseOfARouter(t *testing.T) {
	inUnequalFleet(t, func(c *Config) { c.MaxLeases = 1 }, func(t *testing.T, r *rig) {
		r.ask("X", long)
		r.ask("a", short)
		r.ask("YZ", long)
		expect(t, "the order", r.finish(3), "aYZ")
	})
}

func TestOnlyALengthThatAWorkerHasFoundRulesOutASmallOne(t *testing.T) {
	inUnequalFleet(t, byDefault, func(t *testing.T, r *rig) {
		expect(t, "a call that looks too long for all", r.ask("a", lengths(0, 9000)).outcome(), "large")
		estimated, found := r.ask("b", long), r.ask("c", lengths(513, 100))
		expect(t, "while the large one is full", estimated.outcome()+" "+found.outcome(), "waiting waiting")
		r.change("large", state(protocol.StateUnhealthy))
		expect(t, "while it is down", estimated.outcome()+" "+found.outcome(), "small waiting")
		expect(t, "the limit on the small one", estimated.lease.Fit.Limit, 4096)
		r.leave("large")
		expect(t, "once it has left", found.outcome(), ErrNoFit.Error())
	})
}
