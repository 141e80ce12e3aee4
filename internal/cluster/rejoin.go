package cluster

import (
	"context"
	"log/slog"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"flotilla/internal/printable"
)

const (
	roundInterval = 500 * time.Millisecond
	// A seed's name is looked up every round while none of its addresses
	// answers, and every settledLookupInterval otherwise, to spare the DNS server.
	settledLookupInterval = 5 * time.Second
	// maxUnlinkedRounds is long enough for a router to have dialled several times.
	maxUnlinkedRounds = 20
)

type lookupFunc func(ctx context.Context, host string) ([]netip.Addr, error)

// rejoiner carries out the plan. One goroutine owns its state. Look-ups and
// joins run beside it, so that a silent seed delays no other.
type rejoiner struct {
	plan   *plan
	seeds  []seed
	peers  func(seeds []netip.AddrPort) []peer // the routers, and whoever is at a seed
	join   func(netip.AddrPort) error
	lookup lookupFunc
	joins  *prometheus.CounterVec
	log    *slog.Logger

	states  []*seedState
	tasks   sync.WaitGroup
	results chan func() // run by the owning goroutine

	unlinkedRounds int
}

type seedState struct {
	seed
	addrs     []netip.AddrPort // from the last look-up that succeeded
	lookupErr error
	lookingUp bool
	lookedUp  time.Time
	reached   bool
	warned    []string // the advice logged during this outage
}

// run returns when ctx has ended and so have its look-ups and joins.
func (r *rejoiner) run(ctx context.Context) {
	defer r.tasks.Wait()
	r.results = make(chan func())
	for _, s := range r.seeds {
		r.states = append(r.states, &seedState{seed: s})
	}
	rounds := time.NewTicker(roundInterval)
	defer rounds.Stop()

	r.startLookups(ctx)
	for {
		select {
		case <-ctx.Done():
			return
		case <-rounds.C:
			r.startLookups(ctx)
			r.startJoins(ctx)
			r.reportUnlinked()
		case apply := <-r.results:
			apply()
		}
		for _, s := range r.states {
			r.report(s)
		}
	}
}

// background runs work in its own goroutine, then the function it returns in
// the owning one.
func (r *rejoiner) background(ctx context.Context, work func() (apply func())) {
	r.tasks.Go(func() {
		apply := work()
		if ctx.Err() != nil {
			return // being cut short says nothing about the seed
		}
		select {
		case r.results <- apply:
		case <-ctx.Done():
		}
	})
}

func (r *rejoiner) startLookups(ctx context.Context) {
	for _, s := range r.states {
		if s.lookingUp || s.reached && time.Since(s.lookedUp) < settledLookupInterval {
			continue
		}
		s.lookingUp = true
		r.background(ctx, func() func() {
			ips, err := r.lookup(ctx, s.host)
			return func() { r.resolved(ctx, s, ips, err) }
		})
	}
}

func (r *rejoiner) resolved(ctx context.Context, s *seedState, ips []netip.Addr, err error) {
	s.lookingUp, s.lookedUp, s.lookupErr = false, time.Now(), err
	if err != nil {
		return
	}
	first := s.addrs == nil
	s.addrs = nil
	for _, ip := range preferFamily(ips, r.plan.self.Addr().Is4()) {
		s.addrs = append(s.addrs, netip.AddrPortFrom(ip, s.port))
	}
	if first {
		r.startJoins(ctx)
	}
}

func (r *rejoiner) startJoins(ctx context.Context) {
	var seeds []netip.AddrPort
	for _, s := range r.states {
		seeds = append(seeds, s.addrs...)
	}
	for _, addr := range r.plan.due(time.Now(), r.peers(seeds), seeds) {
		r.background(ctx, func() func() {
			err := r.join(addr)
			return func() {
				r.plan.finished(time.Now(), addr, err)
				outcome := joinOK
				if err != nil {
					outcome = joinFailed
				}
				r.joins.WithLabelValues(outcome).Inc()
			}
		})
	}
}

// report logs once when a seed stops answering, again only for a new
// remedy, and once when it answers.
func (r *rejoiner) report(s *seedState) {
	cause, advice := s.lookupErr, "cannot look up a seed and will keep trying; check the name in --join"
	for _, addr := range s.addrs {
		ok, err := r.plan.reached(addr)
		if ok {
			r.reportReached(s, addr)
			return
		}
		if err == nil {
			return // no verdict yet
		}
		cause, advice = err, joinAdvice(err)
	}
	if cause == nil {
		return
	}
	s.reached = false
	if !slices.Contains(s.warned, advice) {
		s.warned = append(s.warned, advice)
		r.log.Warn(advice, "seed", s.String(), "error", printable.Start(cause.Error(), maxQuoted))
	}
}

func (r *rejoiner) reportReached(s *seedState, addr netip.AddrPort) {
	if s.reached {
		return
	}
	s.reached, s.warned = true, nil
	switch {
	case addr == r.plan.self:
	case r.plan.self.Addr().IsLoopback() && !addr.Addr().IsLoopback() && !isLocal(addr.Addr()):
		r.log.Warn("joined a seed on another machine, which cannot reach this node on loopback; set --cluster-host", "seed", s.String())
	default:
		r.log.Info("joined the fleet", "seed", s.String())
	}
}

// reportUnlinked tells a worker, once, that routers know it and none has ever linked.
func (r *rejoiner) reportUnlinked() {
	if r.plan.linked == nil || len(r.plan.routers) == 0 || r.unlinkedRounds >= maxUnlinkedRounds {
		return
	}
	if slices.Contains(slices.Collect(maps.Values(r.plan.routers)), true) {
		r.unlinkedRounds = maxUnlinkedRounds
	} else if r.unlinkedRounds++; r.unlinkedRounds == maxUnlinkedRounds {
		r.log.Warn("joined the fleet but no router has linked; check that routers can reach this worker's --advertise-host and --link-port, and their logs",
			"advertise", r.plan.self.Addr().String())
	}
}
