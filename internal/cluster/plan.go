package cluster

import (
	"maps"
	"math/rand/v2"
	"net/netip"
	"slices"
	"time"
)

const (
	// A worker looks for a lost router that is not a seed for routerMemory, and
	// for at most maxLostRouters of them, the most recently seen.
	routerMemory   = 15 * time.Minute
	maxLostRouters = 32

	// A join can succeed and leave its address wanted: the seed is an alias of a
	// member, or the router never links. The pause between such joins doubles
	// from minPause to maxPause.
	minPause = time.Second
	maxPause = 30 * time.Second

	// joinsPerRound is about how many members of a large fleet join one address in a round.
	joinsPerRound = 32
)

// longestTurn bounds how long a node that knows so many members waits before a join.
//
// A router that starts, or falls behind, is out of touch with all workers at once. If all
// joined it, their member lists would keep it too busy to link to them. It needs only one
// list, and each link that it then makes calls off a join that has not had its turn.
func longestTurn(members int) time.Duration {
	return time.Duration(members/joinsPerRound) * roundInterval
}

// plan decides which addresses to join. memberlist mends no lasting partition
// by itself, and a join exchanges the whole member list, so joining on a timer
// would cost the square of the fleet's size. Only what is out of touch is joined.
//
// It does no I/O and belongs to one goroutine.
type plan struct {
	self   netip.AddrPort
	linked func(startID string) bool // nil on a router
	spread func() time.Duration      // the longest turn

	inTouch  map[netip.AddrPort]bool      // our address, and members that need no join
	routers  map[string]bool              // by start id: whether in touch at the last round
	lastSeen map[netip.AddrPort]time.Time // routers; kept by workers only
	attempts map[netip.AddrPort]*attempt  // addresses that are wanted or being joined
}

type attempt struct {
	running   bool
	err       error // of the last join
	pause     time.Duration
	notBefore time.Time
}

func newPlan(self netip.AddrPort, linked func(string) bool, spread func() time.Duration) *plan {
	return &plan{
		self:     self,
		linked:   linked,
		spread:   spread,
		lastSeen: make(map[netip.AddrPort]time.Time),
		attempts: make(map[netip.AddrPort]*attempt),
	}
}

// turn returns the wait before a first join, and after a failed one.
func (p *plan) turn() time.Duration { return rand.N(1+p.spread()/roundInterval) * roundInterval }

// due returns the addresses to join now. Each must be reported to finished.
func (p *plan) due(now time.Time, peers []peer, seeds []netip.AddrPort) []netip.AddrPort {
	newRouters, lostRouter := p.observe(now, peers)
	wanted := append(p.lostRouters(now), seeds...)
	wanted = slices.DeleteFunc(wanted, func(addr netip.AddrPort) bool { return p.inTouch[addr] })
	maps.DeleteFunc(p.attempts, func(addr netip.AddrPort, a *attempt) bool {
		// The loss of a router ends every pause: an alias may lead to its successor.
		return !a.running && (lostRouter || !slices.Contains(wanted, addr))
	})

	var due []netip.AddrPort
	for _, addr := range wanted {
		a := p.attempts[addr]
		if a == nil {
			a = &attempt{notBefore: now.Add(p.turn())}
			p.attempts[addr] = a
		}
		// A router that gossip has just told of has a list already, and is linking to those on it.
		if slices.Contains(newRouters, addr) && p.spread() > 0 {
			a.notBefore = now.Add(p.spread() + p.turn())
		}
		if !a.running && !now.Before(a.notBefore) {
			a.running = true
			due = append(due, addr)
		}
	}
	return due
}

// observe notes who is in touch. It returns the routers that are new since the last
// round, and whether one has left or lost its link.
func (p *plan) observe(now time.Time, peers []peer) (newRouters []netip.AddrPort, lostRouter bool) {
	p.inTouch = map[netip.AddrPort]bool{p.self: true}
	routers := make(map[string]bool)
	for _, peer := range peers {
		inTouch := true
		if peer.Role == RoleRouter {
			if p.linked != nil {
				inTouch = p.linked(peer.StartID)
				p.lastSeen[peer.gossip] = now
			}
			if _, known := p.routers[peer.StartID]; !known {
				newRouters = append(newRouters, peer.gossip)
			}
			routers[peer.StartID] = inTouch
		}
		// A restarted router shares its address with its former self for a while.
		p.inTouch[peer.gossip] = p.inTouch[peer.gossip] || inTouch
	}
	for startID, was := range p.routers {
		if is, member := routers[startID]; !member || was && !is {
			lostRouter = true
		}
	}
	p.routers = routers
	return newRouters, lostRouter
}

// lostRouters returns the recently seen routers that are out of touch, and
// forgets those beyond the bounds.
func (p *plan) lostRouters(now time.Time) []netip.AddrPort {
	maps.DeleteFunc(p.lastSeen, func(_ netip.AddrPort, seen time.Time) bool { return now.Sub(seen) > routerMemory })
	lost := slices.DeleteFunc(slices.Collect(maps.Keys(p.lastSeen)), func(addr netip.AddrPort) bool { return p.inTouch[addr] })
	slices.SortFunc(lost, func(a, b netip.AddrPort) int { return p.lastSeen[b].Compare(p.lastSeen[a]) })
	keep := min(len(lost), maxLostRouters)
	for _, addr := range lost[keep:] {
		delete(p.lastSeen, addr)
	}
	return lost[:keep]
}

// finished records a join's outcome. A failure is cheap, since no member list
// was sent, so it is tried again at its next turn.
func (p *plan) finished(now time.Time, addr netip.AddrPort, err error) {
	a := p.attempts[addr]
	if err != nil {
		*a = attempt{err: err, notBefore: now.Add(p.turn())}
		return
	}
	pause := min(max(2*a.pause, minPause), maxPause)
	*a = attempt{pause: pause, notBefore: now.Add(pause)}
}

// reached reports whether addr is in touch or answered its last join. If not,
// err says why, or is nil while no join has finished.
func (p *plan) reached(addr netip.AddrPort) (ok bool, err error) {
	if a := p.attempts[addr]; a != nil && !p.inTouch[addr] {
		return a.pause > 0, a.err
	}
	return p.inTouch[addr], nil
}
