package e2e

import (
	"math/rand/v2"
	"strings"
	"syscall"
	"time"
)

// stormFault is one kind of trouble.
type stormFault struct {
	name  string
	scope faultScope
	// longest bounds the time until the repair. A link bears 2.5 s of silence and
	// gossip about 5 s, so silent faults end before, between and after those.
	longest time.Duration
	inflict func(s *storm, w *stormWorker, random *rand.Rand) (repair func())
}

type faultScope int

const (
	anyWorker faultScope = iota
	// mortalWorker spares the first worker, as faults that end a router spare the
	// first router: a leak shows only in a process that lives through the storm.
	mortalWorker
	// wholeRouter faults come alone.
	wholeRouter
)

var stormFaults = []stormFault{
	{"engine killed", anyWorker, 2 * time.Second, func(s *storm, w *stormWorker, _ *rand.Rand) func() {
		w.engine.kill()
		return func() {
			s.startEngine(w)
			w.engine.awaitLog("listening")
		}
	}},
	{"engine frozen", anyWorker, 3 * time.Second, func(_ *storm, w *stormWorker, _ *rand.Rand) func() { return freeze(w.engine) }},
	{"worker killed", mortalWorker, 2 * time.Second, func(s *storm, w *stormWorker, _ *rand.Rand) func() {
		w.process.kill()
		return func() { s.startWorker(w) }
	}},
	{"worker frozen", anyWorker, 7 * time.Second, func(_ *storm, w *stormWorker, _ *rand.Rand) func() { return freeze(w.process) }},
	{"worker sent SIGTERM", mortalWorker, time.Second, func(s *storm, w *stormWorker, _ *rand.Rand) func() {
		w.process.signal(syscall.SIGTERM)
		return func() { s.replaceDrained(w) }
	}},
	{"worker told to drain", mortalWorker, time.Second, func(s *storm, w *stormWorker, _ *rand.Rand) func() {
		command := s.routers[0].Load().flotilla("drain", w.name, "--wait")
		return func() {
			// The relays run in this process, so a stall of it cuts links as a partition does. The order may or may not have arrived.
			if code := command.awaitExit(); code == 1 && strings.Contains(command.log(), "did not take the order to drain: no sign of life") {
				s.t.Log("the link was lost under the order, so", w.name, "is sent SIGTERM")
				_ = w.process.cmd.Process.Signal(syscall.SIGTERM) // it may have left already
			} else {
				expect(s.t, "the exit code of drain", code, 0)
			}
			s.replaceDrained(w)
		}
	}},
	{"worker cut off", anyWorker, 7 * time.Second, func(_ *storm, w *stormWorker, _ *rand.Rand) func() {
		w.relay.cut(everyone)
		return w.relay.heal
	}},
	{"router cut off from half the workers", wholeRouter, 6 * time.Second, func(s *storm, _ *stormWorker, random *rand.Rand) func() {
		return s.cutRouter(len(s.workers)/2, random)
	}},
	{"router cut off from all workers", wholeRouter, 6 * time.Second, func(s *storm, _ *stormWorker, random *rand.Rand) func() {
		return s.cutRouter(len(s.workers), random)
	}},
	{"router frozen", wholeRouter, 5 * time.Second, func(s *storm, _ *stormWorker, random *rand.Rand) func() {
		return freeze(s.routers[random.IntN(len(s.routers))].Load().process)
	}},
	{"router killed", wholeRouter, 2 * time.Second, func(s *storm, _ *stormWorker, _ *rand.Rand) func() {
		r := s.routers[1].Load()
		s.collect(r)
		r.retired.Store(true)
		r.killed.Store(true)
		r.kill()
		return func() { s.startRouter(1) }
	}},
	{"router sent SIGTERM", wholeRouter, time.Second, func(s *storm, _ *stormWorker, _ *rand.Rand) func() {
		r := s.routers[1].Load()
		s.collect(r)
		// Like a load balancer, the clients leave when /readiness fails.
		get(s.t, r.api+"/readiness").ok(s.t)
		r.signal(syscall.SIGTERM)
		await(s.t, func() error { return differs("/readiness", get(s.t, r.api+"/readiness").status, 503) })
		r.retired.Store(true)
		return func() {
			expect(s.t, "the drained router's exit code", r.awaitExit(), 0)
			s.startRouter(1)
		}
	}},
}

func freeze(p *process) (thaw func()) {
	p.signal(syscall.SIGSTOP)
	return func() { p.signal(syscall.SIGCONT) }
}

func (s *storm) replaceDrained(w *stormWorker) {
	expect(s.t, "the exit code of drained "+w.name, w.process.awaitExit(), 0)
	s.startWorker(w)
}

// cutRouter cuts one router's links to some workers, which go on serving the other.
func (s *storm) cutRouter(workers int, random *rand.Rand) (heal func()) {
	var linked []string
	await(s.t, func() error {
		linked = s.workers[0].relay.linkedRouters()
		return differs("open links", len(linked), len(s.routers))
	})
	victim := linked[random.IntN(len(linked))]
	for _, i := range random.Perm(len(s.workers))[:workers] {
		s.workers[i].relay.cut(func(router string) bool { return router == victim })
	}
	return func() {
		for _, w := range s.workers {
			w.relay.heal()
		}
	}
}
