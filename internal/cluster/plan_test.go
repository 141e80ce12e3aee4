package cluster

import (
	"errors"
	"net/netip"
	"slices"
	"testing"
	"time"
)

func at(port int) netip.AddrPort { return netip.AddrPortFrom(loopback, uint16(port)) }

func routerAt(port int, startID string) peer {
	return peer{Member: Member{Role: RoleRouter, StartID: startID}, gossip: at(port)}
}

func linkedIfUp(startID string) bool { return startID == "up" }

func atOnce() time.Duration { return 0 }

var (
	epoch      = time.Unix(1_800_000_000, 0)
	errRefused = errors.New("refused")
)

func TestOnlyWhatIsOutOfTouchIsJoined(t *testing.T) {
	worker := peer{Member: Member{Role: RoleWorker}, gossip: at(2)}
	for _, tc := range []struct {
		name        string
		linked      func(string) bool
		peers       []peer
		seeds, want []netip.AddrPort
	}{
		{name: "a seed that is no member", seeds: []netip.AddrPort{at(2)}, want: []netip.AddrPort{at(2)}},
		{name: "ourselves", seeds: []netip.AddrPort{at(1)}},
		{name: "a router's seed that is a member", peers: []peer{routerAt(2, "down")}, seeds: []netip.AddrPort{at(2)}},
		{name: "a seed that is a worker", linked: linkedIfUp, peers: []peer{worker}, seeds: []netip.AddrPort{at(2)}},
		{name: "a linked router", linked: linkedIfUp, peers: []peer{routerAt(2, "up")}, seeds: []netip.AddrPort{at(2)}},
		{name: "an unlinked router", linked: linkedIfUp, peers: []peer{routerAt(2, "down")}, want: []netip.AddrPort{at(2)}},
		{name: "an unlinked seed, once", linked: linkedIfUp, peers: []peer{routerAt(2, "down")}, seeds: []netip.AddrPort{at(2)}, want: []netip.AddrPort{at(2)}},
		{name: "a router beside its former self", linked: linkedIfUp, peers: []peer{routerAt(2, "up"), routerAt(2, "down")}},
	} {
		if got := newPlan(at(1), tc.linked, atOnce).due(epoch, tc.peers, tc.seeds); !slices.Equal(got, tc.want) {
			t.Errorf("%s: joins %v, want %v", tc.name, got, tc.want)
		}
	}
}

func TestAliasOfAMemberIsJoinedRarelyUntilARouterIsLost(t *testing.T) {
	p := newPlan(at(1), linkedIfUp, atOnce)
	peers, seeds := []peer{routerAt(2, "up")}, []netip.AddrPort{at(3)}
	var seconds []int
	for second := range 100 {
		now := epoch.Add(time.Duration(second) * time.Second)
		for _, addr := range p.due(now, peers, seeds) {
			p.finished(now, addr, nil)
			seconds = append(seconds, second)
		}
	}
	if want := []int{0, 1, 3, 7, 15, 31, 61, 91}; !slices.Equal(seconds, want) {
		t.Errorf("joined at seconds %v, want %v", seconds, want)
	}
	if got := p.due(epoch.Add(100*time.Second), nil, seeds); !slices.Contains(got, at(3)) {
		t.Errorf("after losing the router, joins only %v", got)
	}
}

func TestLostRouterIsTriedOneJoinAtATimeThenForgotten(t *testing.T) {
	p := newPlan(at(1), linkedIfUp, atOnce)
	p.due(epoch, []peer{routerAt(2, "up")}, nil)
	expect := func(after time.Duration, want int) {
		t.Helper()
		if got := p.due(epoch.Add(after), nil, nil); len(got) != want {
			t.Fatalf("after %v: joins %v, want %d", after, got, want)
		}
	}
	expect(time.Second, 1)
	expect(2*time.Second, 0)
	p.finished(epoch.Add(2*time.Second), at(2), errRefused)
	expect(routerMemory, 1)
	p.finished(epoch.Add(routerMemory), at(2), errRefused)
	expect(routerMemory+time.Second, 0)
}

func TestOnlyTheLatestLostRoutersAreKept(t *testing.T) {
	p := newPlan(at(1), linkedIfUp, atOnce)
	const routers = 2 * maxLostRouters
	for i := range routers {
		now := epoch.Add(time.Duration(i) * time.Second)
		for _, addr := range p.due(now, []peer{routerAt(100+i, "up")}, nil) {
			p.finished(now, addr, errRefused)
		}
	}
	got := p.due(epoch.Add(routers*time.Second), nil, nil)
	if len(got) != maxLostRouters || got[0] != at(100+routers-1) {
		t.Errorf("joins %v, want the latest %d", got, maxLostRouters)
	}
}

func TestALargeFleetTakesTurnsToJoinARouterThatAllHaveLost(t *testing.T) {
	for _, workers := range []int{joinsPerRound - 1, 2500} {
		plans := make([]*plan, workers)
		for i := range plans {
			plans[i] = newPlan(at(1), linkedIfUp, func() time.Duration { return longestTurn(workers) })
		}
		tried := map[*plan]bool{}
		for round := range 1 + workers/joinsPerRound {
			now, joins := epoch.Add(time.Duration(round)*roundInterval), 0
			for _, p := range plans {
				for _, addr := range p.due(now, nil, []netip.AddrPort{at(2)}) {
					p.finished(now, addr, errRefused)
					tried[p] = true
					joins++
				}
			}
			// Second tries fall among the first ones.
			if joins > 6*joinsPerRound {
				t.Fatalf("%d of %d workers joined in round %d", joins, workers, round)
			}
		}
		if len(tried) != workers {
			t.Errorf("only %d of %d workers had their turn", len(tried), workers)
		}
	}
}

func TestALinkCallsOffAJoinThatWaitsForItsTurn(t *testing.T) {
	p := newPlan(at(1), linkedIfUp, func() time.Duration { return time.Second })
	got := p.due(epoch, []peer{routerAt(2, "down")}, nil)
	if got = append(got, p.due(epoch.Add(time.Minute), []peer{routerAt(2, "up")}, nil)...); len(got) > 0 {
		t.Errorf("joins %v", got)
	}
}

func TestANewRouterOfALargeFleetHasTimeToLinkBeforeAnyoneJoinsIt(t *testing.T) {
	spread := longestTurn(500)
	for range 100 {
		p := newPlan(at(1), linkedIfUp, func() time.Duration { return spread })
		joinsAfter := func(wait time.Duration) bool {
			return len(p.due(epoch.Add(wait), []peer{routerAt(2, "down")}, nil)) > 0
		}
		if joinsAfter(0) || joinsAfter(spread-1) {
			t.Fatal("it was joined before it could link")
		}
		if !joinsAfter(2 * spread) {
			t.Fatal("it was not joined although it never linked")
		}
	}
}
