package e2e

import (
	"flag"
	"math/rand/v2"
	"testing"
	"time"
)

var (
	chaosSeed     = flag.Uint64("chaos.seed", 1, "seed of the storm's requests and faults")
	chaosDuration = flag.Duration("chaos.duration", 0, "length of a full-size storm; 0 runs a small one for half a minute")
	chaosRate     = flag.Int("chaos.rate", 40, "requests a second in a full-size storm; a busy machine needs fewer")
)

// longStorm is the length from which a storm is sure to cut streams of every kind.
const longStorm = 2 * time.Minute

// storm inflicts seeded faults on a fleet under load. The seed fixes the requests
// and the order of faults, but not which request meets which fault.
type storm struct {
	*stormFleet
	random *rand.Rand
	deck   []stormFault   // every kind is dealt before any comes again
	dealt  map[string]int // by name

	// These add up the counters of all lives of the routers.
	resumed, linksLost  int
	attempts, transfers map[string]int // by outcome
}

func TestAStormLosesAndAltersNoAnswer(t *testing.T) {
	t.Parallel()
	runStorm(t)
}

func TestAStormAmongRolesLosesAndAltersNoAnswer(t *testing.T) {
	if *chaosDuration == 0 {
		t.Skip("runs only at full size, in make chaos")
	}
	s, load := runStorm(t, "prefill", "decode", "any")
	t.Logf("transfers: %v", s.transfers)
	if done := s.transfers["done"]; 3*done < load.sent {
		t.Errorf("%d transfers for %d requests are too few to prove anything", done, load.sent)
	}
	if *chaosDuration >= 2*longStorm && (s.transfers["doubted"] == 0 || s.transfers["no_ticket"]+s.transfers["failed"] == 0) {
		t.Error("the storm proves nothing unless it both delays and breaks transfers")
	}
}

func runStorm(t *testing.T, roles ...string) (*storm, *stormLoad) {
	workers, perSecond, duration := 4, 12, 30*time.Second
	if *chaosDuration > 0 {
		workers, perSecond, duration = 8, *chaosRate, *chaosDuration
	}
	s := &storm{
		stormFleet: startStormFleet(t, workers, roles...), random: rand.New(rand.NewPCG(*chaosSeed, 0)),
		dealt: map[string]int{}, attempts: map[string]int{}, transfers: map[string]int{},
	}
	rest := s.measureRest()
	load, finish := startLoadOnTopics(t, *chaosSeed, perSecond, 10*len(roles), s.pickRouter)
	load.awaitFirst(1)

	// A request meets at most two rounds, and so three faults: one fewer than
	// would spend its default budget of attempts.
	began, requests := time.Now(), perSecond*int(duration.Seconds())
	for round := 0; !t.Failed() && (load.count() < requests || len(s.dealt) < len(stormFaults)); round++ {
		earlier := load.count()
		s.round(1 + round%2)
		load.awaitFirst(earlier)
	}
	finish()
	for i := range s.routers {
		s.collect(s.routers[i].Load())
	}
	t.Logf("seed %d, %v, %d workers: %s", *chaosSeed, time.Since(began).Round(time.Second), workers, load.report())
	t.Logf("%d streams resumed, %d whole calls retried, %d links lost; attempts: %v", s.resumed, load.retried, s.linksLost, s.attempts)
	t.Logf("faults: %v", s.dealt)
	if s.resumed == 0 || load.retried == 0 {
		t.Error("the storm proves nothing unless it cuts both streams and whole calls")
	}
	t.Logf("requests by kind: %v; of those, resumed and intact: %v", load.asked, load.resumed)
	if plain := load.asked[plainKind]; 2*plain > load.sent {
		t.Errorf("%d of %d requests are plain, which is more than half", plain, load.sent)
	}
	for _, kind := range requestKinds {
		if duration >= longStorm && load.resumed[kind.name] == 0 {
			t.Errorf("no stream of the kind %q was resumed", kind.name)
		}
	}
	s.expectRest(rest)
	return s, load
}

func (f *stormFleet) pickRouter(request int) *stormRouter {
	if r := f.routers[request%len(f.routers)].Load(); !r.retired.Load() {
		return r
	}
	return f.routers[0].Load()
}

// round inflicts up to this many overlapping faults, each on another worker,
// repairs them, and waits for the fleet to mend itself.
func (s *storm) round(faults int) {
	var repairs []func()
	var longest time.Duration
	victims := s.random.Perm(len(s.workers))
	for len(repairs) < faults {
		if len(s.deck) == 0 {
			for _, i := range s.random.Perm(len(stormFaults)) {
				s.deck = append(s.deck, stormFaults[i])
			}
		}
		fault := s.deck[0]
		if fault.scope == wholeRouter {
			if faults = 1; len(repairs) > 0 {
				break
			}
		}
		if fault.scope == mortalWorker && victims[0] == 0 {
			victims = victims[1:]
		}
		victim := s.workers[victims[0]]
		s.deck, victims, longest = s.deck[1:], victims[1:], max(longest, fault.longest)
		s.dealt[fault.name]++

		time.Sleep(s.between(100*time.Millisecond, 600*time.Millisecond))
		if fault.scope == wholeRouter {
			s.t.Log(time.Now().Format(time.TimeOnly), fault.name)
		} else {
			s.t.Log(time.Now().Format(time.TimeOnly), fault.name, victim.name)
		}
		repairs = append(repairs, fault.inflict(s, victim, s.random))
	}
	time.Sleep(s.between(longest/5, longest))
	for _, repair := range repairs {
		repair()
	}
	s.awaitWhole()
}

func (s *storm) between(shortest, longest time.Duration) time.Duration {
	return shortest + time.Duration(s.random.Int64N(int64(longest-shortest)))
}

// collect adds a router's counters to the storm's. It is called once for each life.
func (s *storm) collect(r *stormRouter) {
	metrics := r.scrape()
	s.resumed += int(metrics.sum("flotilla_resumed_streams_total"))
	s.linksLost += int(metrics.sum("flotilla_link_losses_total"))
	for _, outcome := range []string{"served", "declined", "failed", "crashed", "busy", "handed_over", "unsafe"} {
		s.attempts[outcome] += int(metrics.sum("flotilla_attempts_total", `outcome="`+outcome+`"`))
	}
	for _, outcome := range []string{"done", "unused", "no_ticket", "failed", "doubted", "interrupted"} {
		s.transfers[outcome] += int(metrics.sum("flotilla_transfers_total", `outcome="`+outcome+`"`))
	}
}
