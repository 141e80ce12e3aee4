package cluster

import (
	"context"
	"errors"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestSeedNameIsLookedUpAgainAndEveryAddressJoined(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var logs logBuffer
		var lookups atomic.Int32
		joined := make(chan netip.AddrPort, 2)
		r := &rejoiner{
			plan:  newPlan(at(1), nil, atOnce),
			seeds: []seed{{host: "routers", port: 2}},
			peers: func([]netip.AddrPort) []peer { return nil },
			join:  func(addr netip.AddrPort) error { joined <- addr; return nil },
			lookup: func(context.Context, string) ([]netip.Addr, error) {
				if lookups.Add(1) < 5 {
					return nil, errors.New("no such host")
				}
				return []netip.Addr{loopback, loopback.Next(), netip.IPv6Loopback()}, nil
			},
			joins: newCounters().joins,
			log:   logs.logger(),
		}
		go r.run(t.Context())

		if a, b := <-joined, <-joined; a == b || !a.Addr().Is4() || !b.Addr().Is4() {
			t.Errorf("joined %v and %v, want both IPv4 addresses", a, b)
		}
		synctest.Wait()
		if log := logs.String(); strings.Count(log, "no such host") != 1 || strings.Count(log, "joined the fleet") != 1 {
			t.Errorf("want one warning and one success, got:\n%s", log)
		}
	})
}

func TestAWorkerThatNoRouterLinksToIsToldOnce(t *testing.T) {
	for linked, want := range map[bool]int{false: 1, true: 0} {
		var logs logBuffer
		r := &rejoiner{plan: newPlan(at(1), func(string) bool { return linked }, atOnce), log: logs.logger()}
		r.plan.observe(time.Now(), []peer{{Member: Member{Role: RoleRouter, StartID: "r"}, gossip: at(2)}})
		for range 3 * maxUnlinkedRounds {
			r.reportUnlinked()
		}
		if got := strings.Count(logs.String(), "--advertise-host"); got != want {
			t.Errorf("linked is %v and the log is:\n%s", linked, &logs)
		}
	}
}
