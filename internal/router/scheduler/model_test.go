package scheduler

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"flotilla/internal/protocol"
	"flotilla/internal/router/fleet"
)

const (
	modelRoom      = 2 // of each worker
	modelMaxLeases = 9
	modelQueueSize = 8
)

// world drives a scheduler at random, and judges it by rules of its own that look at every waiter and worker.
type world struct {
	*rig
	t       *testing.T
	random  *rand.Rand
	joined  int
	all     []*call
	everHad []fleet.Worker
}

func oneOf[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

func (w *world) joinOne() {
	w.joined++
	w.join(fmt.Sprint("w", w.joined), modelRoom, limit(oneOf(w.random, 512, 4096, 4096)),
		serving(oneOf(w.random, "m", "m", "n"), protocol.Weights{Stamp: oneOf(w.random, "1", "2")}),
		func(worker *fleet.Worker) { worker.EngineID = oneOf(w.random, "", "shared") })
	w.everHad = append(w.everHad, w.workers[len(w.workers)-1])
}

// anyNeed is bound to weights, so that its limit stays as the rules here take it.
func (w *world) anyNeed(n *Need) {
	n.Model, n.Weights = oneOf(w.random, "m", "m", "n", "absent"), &protocol.Weights{Stamp: oneOf(w.random, "1", "2")}
	n.Length = 1 + w.random.IntN(1024)
	n.Limit, n.Bytes = oneOf(w.random, n.Length, 4096), w.random.IntN(100)
	n.Priority, n.Standing = oneOf(w.random, 0, 0, 0, -1, 1), oneOf(w.random, Newcomer, Newcomer, Continuing, Returning)
	n.NoWorkerWait, n.Accused = oneOf(w.random, 0, time.Second, time.Hour), oneOf(w.random, "", "", "", "", "v", "w", "X", "Y")
	n.Suspect = n.Accused == "X" || n.Accused == "Y"
	n.Barred.StartIDs = oneOf(w.random, nil, nil, []string{fmt.Sprint("w", w.random.IntN(w.joined+1))})
	n.Disfavoured.StartIDs = oneOf(w.random, nil, nil, []string{fmt.Sprint("w", w.random.IntN(w.joined+1))})
}

func (w *world) calls(keep func(*call) bool) []*call {
	return slices.DeleteFunc(slices.Clone(w.all), func(c *call) bool { return !keep(c) })
}

func isRunning(c *call) bool { return c.ended.Load() && c.lease != nil }
func isWaiting(c *call) bool { return !c.ended.Load() }

func (w *world) step() {
	running, waiting := w.calls(isRunning), w.calls(isWaiting)
	switch roll := w.random.IntN(100); {
	case roll < 50:
		w.all = append(w.all, w.ask(oneOf(w.random, "a", "a", "b", "c"), w.anyNeed))
	case roll < 72 && len(running) > 0:
		w.release(oneOf(w.random, running...))
	case roll < 76 && len(waiting) > 0:
		oneOf(w.random, waiting...).cancel()
		w.settle()
	case roll < 84:
		w.pass(time.Duration(w.random.IntN(3000)) * time.Millisecond)
	case roll < 90 && len(w.workers) < 6, len(w.workers) == 0:
		w.joinOne()
	case roll < 97:
		w.change(oneOf(w.random, w.workers...).Name, func(worker *fleet.Worker) {
			worker.State = oneOf(w.random, protocol.StateReady, protocol.StateReady, protocol.StateUnhealthy)
			worker.Paused = oneOf(w.random, "", "", "", protocol.Paused)
		})
	default:
		w.leave(oneOf(w.random, w.workers...).Name)
	}
}

func mayServe(worker *fleet.Worker, n Need) bool {
	return worker.State == protocol.StateReady && worker.BaseModel() == n.Model && worker.Models[0].Weights.Stamp == n.Weights.Stamp &&
		worker.MaxModelLen >= n.Length && !slices.Contains(n.Barred.StartIDs, worker.StartID)
}

// isWorse reports whether a need prefers b to a.
func isWorse(a, b *fleet.Worker, n Need) bool {
	triedA, triedB := slices.Contains(n.Disfavoured.StartIDs, a.StartID), slices.Contains(n.Disfavoured.StartIDs, b.StartID)
	return triedA && !triedB || triedA == triedB && a.MaxModelLen < n.Limit && b.MaxModelLen >= n.Limit
}

func (w *world) check() {
	running, waiting := w.calls(isRunning), w.calls(isWaiting)
	load := map[string]int{}
	clashes := func(worker *fleet.Worker, n Need) bool {
		return slices.ContainsFunc(running, func(c *call) bool {
			bothAccused := n.Accused != "" && c.need.Accused != "" && n.Accused != c.need.Accused
			return bothAccused && (n.Suspect || c.need.Suspect) && c.lease.Worker.EngineKey() == worker.EngineKey()
		})
	}
	for _, c := range running {
		worker := c.lease.Worker
		if load[worker.Name]++; load[worker.Name] > modelRoom || !mayServe(worker, c.need) || worker.Paused != "" {
			w.t.Fatalf("%s has %d calls, one of them %+v", worker.Name, load[worker.Name], c.need)
		}
		if clashes(worker, c.need) {
			w.t.Fatalf("a suspect has company on %s", worker.Name)
		}
	}
	for _, worker := range w.everHad {
		expect(w.t, "booked on "+worker.Name, worker.Account.Statement().Requests, load[worker.Name])
	}
	counted, newcomers := 0, len(w.calls(func(c *call) bool { return isWaiting(c) && c.need.Standing == Newcomer }))
	for _, count := range w.Waiting() {
		counted += count
	}
	if counted != len(waiting) || newcomers > modelQueueSize || len(running) > modelMaxLeases {
		w.t.Fatalf("%d run and %d wait, %d of them new; the scheduler counts %d", len(running), len(waiting), newcomers, counted)
	}
	for _, c := range waiting {
		if time.Since(c.need.Since) >= w.QueueTimeout {
			w.t.Fatalf("%+v has waited too long", c.need)
		}
		for _, worker := range w.workers {
			hasBetter := slices.ContainsFunc(w.workers, func(other fleet.Worker) bool { return mayServe(&other, c.need) && isWorse(&worker, &other, c.need) })
			isFree := load[worker.Name] < modelRoom && worker.Paused == "" && !clashes(&worker, c.need)
			if isFree && mayServe(&worker, c.need) && !hasBetter && w.leases.Load() < modelMaxLeases {
				w.t.Fatalf("%s idles beside %+v", worker.Name, c.need)
			}
		}
	}
}

func modelBounds(c *Config) {
	c.QueueSize, c.QueueTimeout, c.MaxLeases = modelQueueSize, 40*time.Second, modelMaxLeases
}

func TestNoWorkerIdlesBesideAWaiterAndNothingLeaks(t *testing.T) {
	outcomes := map[string]int{}
	for seed := range uint64(40) {
		inBubble(t, modelBounds, func(t *testing.T, r *rig) {
			w := &world{rig: r, t: t, random: rand.New(rand.NewPCG(seed, 0))}
			for range 400 {
				w.step()
				w.check()
			}
			for r.pass(r.QueueTimeout); len(w.calls(isRunning)) > 0; {
				r.release(w.calls(isRunning)[0])
			}
			r.publish()
			w.check()
			left := fmt.Sprint(r.leases.Load(), len(r.lines), len(r.live), len(r.trials), len(r.turns.tenants), r.turns.newcomers)
			expect(t, fmt.Sprint("seed ", seed, " left"), left, "0 0 0 0 0 {0 0}")
			for _, c := range w.all {
				outcomes[c.outcome()]++
			}
		})
	}
	for _, outcome := range []string{"done", ErrFull.Error(), ErrBusy.Error(), ErrNoWorker.Error(), ErrNoFit.Error()} {
		if outcomes[outcome] == 0 {
			t.Errorf("no call ended with %q, so that is unchecked: %v", outcome, outcomes)
		}
	}
}

// Each call that ends is replaced by one of a greedy tenant, which may be urgent and need other workers.
func TestNobodyStarves(t *testing.T) {
	for seed := range uint64(40) {
		inBubble(t, byDefault, func(t *testing.T, r *rig) {
			w := &world{rig: r, t: t, random: rand.New(rand.NewPCG(seed, 1))}
			for _, stamp := range []string{"1", "2"} {
				r.join(stamp, modelRoom, serving("m", protocol.Weights{Stamp: stamp}))
			}
			anyPlace := func(n *Need) {
				n.Weights = oneOf(w.random, nil, &protocol.Weights{Stamp: "1"}, &protocol.Weights{Stamp: "2"})
				n.Priority, n.Standing = oneOf(w.random, -2, 0, 2), oneOf(w.random, Newcomer, Continuing)
			}
			for range 30 {
				w.all = append(w.all, r.ask(oneOf(w.random, "a", "b", "c"), anyPlace))
			}
			early, greedy := w.calls(isWaiting), oneOf(w.random, "a", "z")
			for round := 0; slices.ContainsFunc(early, isWaiting); round++ {
				if round == 400 {
					t.Fatalf("seed %d: %+v still waits", seed, early[slices.IndexFunc(early, isWaiting)].need)
				}
				w.all = append(w.all, r.ask(greedy, anyPlace, priority(-2)))
				r.pass(250 * time.Millisecond)
				r.release(oneOf(w.random, w.calls(isRunning)...))
			}
		})
	}
}
