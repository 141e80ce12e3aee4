package cluster

import (
	"context"
	"errors"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
)

func TestSeedNameIsLookedUpAgainAndEveryAddressJoined(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var logs logBuffer
		var lookups atomic.Int32
		joined := make(chan netip.AddrPort, 2)
		r := &rejoiner{
			plan:  newPlan(at(1), nil),
			seeds: []seed{{host: "routers", port: 2}},
			peers: func() []peer { return nil },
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
