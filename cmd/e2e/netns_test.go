//go:build netns && linux

package e2e

import (
	"crypto/rand"
	"fmt"
	"slices"
	"testing"
	"time"
)

// gossipMemory is a little over how long memberlist goes on talking to the dead.
// After it, only our own rejoining can mend a partition.
const gossipMemory = 35 * time.Second

func TestAFleetAcrossNamespacesSurvivesPartitions(t *testing.T) {
	if !inSandbox(t) {
		return
	}
	n := startNetwork(t)
	secret, adminKey := []string{"--cluster-secret", rand.Text()}, rand.Text()
	// Each side has a router and two workers. All join the first router.
	var sides [2][]netHost
	var routers [2]*stormRouter
	for i := range sides {
		h := n.addHost(fmt.Sprint("r", i))
		sides[i] = append(sides[i], h)
		seed := []string{"--join", sides[0][0].addr}
		p := n.start(h, "router", slices.Concat(secret, []string{"--host", "0.0.0.0", "--admin-host", "0.0.0.0", "--admin-key", adminKey, "--cluster-host", "0.0.0.0"}, seed[:2*i])...)
		gossip := p.awaitLog("listening").Get("gossip").Str
		expect(t, "the advertised address", gossip, h.addr+":7946")
		routers[i] = &stormRouter{router: &router{process: p, api: "http://" + h.addr + ":30000", admin: "http://operator:" + adminKey + "@" + h.addr + ":29000", gossip: gossip}}
		for j := range 2 {
			h := n.addHost(fmt.Sprint("w", 2*i+j))
			sides[i] = append(sides[i], h)
			n.start(h, "worker", slices.Concat(secret, seed, []string{"--name", h.name, "--", binary, "sim", "--step-time", "35ms"})...)
		}
	}
	awaitWhole := func() {
		for _, r := range routers {
			r.awaitOnlyReady(4)
		}
	}
	awaitWhole()
	load, finish := startLoad(t, *chaosSeed, 30, func(request int) *stormRouter { return routers[request%2] })
	resumed := func() float64 {
		return routers[0].scrape().sum("flotilla_resumed_streams_total") + routers[1].scrape().sum("flotilla_resumed_streams_total")
	}

	for _, c := range []struct {
		name        string
		left, right []netHost
		lasts       func()
	}{
		{"two halves, until links end", sides[0], sides[1], func() {
			await(t, func() error { return differs("ready", routers[0].worker("w2").Get("state").Str == "ready", false) })
		}},
		{"two halves, until gossip forgets", sides[0], sides[1], func() {
			for _, r := range routers {
				r.awaitOnlyReady(2)
			}
			// Both sides go on serving meanwhile.
			load.awaitFirst(load.count() + 30)
			time.Sleep(gossipMemory)
		}},
		{"the seed alone, until it lists no worker", sides[0][:1], slices.Concat(sides[0][1:], sides[1]), func() { routers[0].awaitOnlyReady(0) }},
	} {
		load.awaitFirst(load.count() + 60)
		before, began := resumed(), time.Now()
		heal := n.partition(c.left, c.right)
		c.lasts()
		healed := time.Now()
		heal()
		awaitWhole()
		mending := time.Since(healed)
		load.awaitFirst(load.count())
		cut := resumed() - before
		t.Logf("%s: cut for %.1f s, whole again %.1f s later, %v streams resumed", c.name, healed.Sub(began).Seconds(), mending.Seconds(), cut)
		if cut == 0 {
			t.Errorf("%s: no stream was cut", c.name)
		}
	}
	finish()
	t.Log(load.report())
	for _, r := range routers {
		r.awaitIdle()
	}
}
