package balance

import (
	"fmt"
	"math"
	"math/rand/v2"
	"reflect"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"flotilla/internal/metrics"
	"flotilla/internal/protocol"
)

// slotsOf reads a list like "x:4,y:0". Slots are scarce unless there are none.
func slotsOf(slots int, list string) *protocol.AdapterSlots {
	read := &protocol.AdapterSlots{Slots: slots, Scarce: slots > 0}
	for entry := range strings.FieldsFuncSeq(list, func(r rune) bool { return r == ',' }) {
		name, count, _ := strings.Cut(entry, ":")
		sequences, _ := strconv.Atoi(count)
		read.Adapters = append(read.Adapters, protocol.AdapterUse{Name: name, Sequences: sequences})
	}
	return read
}

func forAdapter(name string, prompt any) Demand {
	demand := stream(text(prompt, 200))
	demand.Adapter = name
	return demand
}

func TestBookingsLieOverTheWorkersWordOnItsSlots(t *testing.T) {
	b, accounts := newFleet(Auto, 1)
	a := accounts[0]
	want := func(when, list string) {
		t.Helper()
		if got := a.Statement().Adapters; !reflect.DeepEqual(got, slotsOf(2, list)) {
			t.Fatalf("%s: %+v, want %s", when, got, list)
		}
	}
	idle := protocol.Load{Adapters: slotsOf(2, "x:0,y:1")}
	a.Report(idle)
	_, first := b.Book(b.NewPool(accounts), forAdapter("z", 1), 0)
	want("after a booking", "y:1,z:1")
	a.Report(idle)
	want("after a report that is older than it", "y:1,z:1")
	_, second := b.Book(b.NewPool(accounts), forAdapter("x", 2), 0)
	a.Report(protocol.Load{Adapters: slotsOf(2, "y:1,z:2,x:0")})
	want("after a report that has both", "y:1,z:3,x:1")
	a.Report(idle)
	second.Release(&protocol.End{Outcome: protocol.OutcomeFull})
	first.Release(&protocol.End{Outcome: protocol.OutcomeFull})
	want("after both were sent back", "x:0,y:1")
}

func TestABurstOfAdaptersSortsItselfOntoTheSlots(t *testing.T) {
	for _, size := range []int{4, 200} {
		b, accounts := newFleet(Auto, size)
		for _, a := range accounts {
			a.Report(protocol.Load{Adapters: slotsOf(2, "")})
		}
		pool, homes := b.NewPool(accounts), map[string]int{}
		for i := range 4 * size {
			name := fmt.Sprint(i % (2 * size))
			chosen, _ := b.Book(pool, forAdapter(name, i), 0)
			if home, seen := homes[name]; seen && home != chosen {
				t.Fatalf("%d workers: adapter %s went from %d to %d", size, name, home, chosen)
			}
			homes[name] = chosen
		}
		for i, a := range accounts {
			if waiting := a.Statement().Adapters.Waiting(); len(waiting) > 0 {
				t.Errorf("%d workers: %v wait on %d", size, waiting, i)
			}
		}
	}
}

func TestAShortlistHasTheOneSpareSlotOfALargeFleet(t *testing.T) {
	b, accounts := newFleet(Auto, 300)
	for _, a := range accounts {
		a.Report(protocol.Load{Requests: 2, Adapters: slotsOf(2, "y:1,z:1")})
	}
	accounts[171].Report(protocol.Load{Requests: 8, Adapters: slotsOf(2, "y:0,z:8")})
	if chosen, _ := b.Book(b.NewPool(accounts), forAdapter("x", 1), 0); chosen != 171 {
		t.Errorf("chose %d", chosen)
	}
}

func TestTheIndexOfAdaptersHoldsOnlyWhatWorkersHave(t *testing.T) {
	b, accounts := newFleet(Auto, 70)
	random, pool := rand.New(rand.NewPCG(5, 6)), b.NewPool(accounts)
	var running []*Booking
	for i := range 5000 {
		name := fmt.Sprint(random.IntN(3000))
		switch random.IntN(3) {
		case 0:
			accounts[random.IntN(len(accounts))].Report(protocol.Load{Adapters: slotsOf(random.IntN(3), name+":1")})
		default:
			_, booking := b.Book(pool, forAdapter(name, i), time.Hour)
			if running = append(running, booking); len(running) > 100 {
				running[0].Release(served(metrics.Usage{Prompt: 200, Completion: 10}, metrics.Timing{}))
				running = running[1:]
			}
		}
	}
	indexed, held := 0, 0
	for _, holders := range b.roster.adapters.holders {
		indexed += max(holders.count(), 1)
	}
	for _, a := range accounts {
		for _, use := range a.adapters.slots.Adapters {
			if held++; !b.roster.adapters.holders[use.Name].has(a.seat) {
				t.Errorf("%s on seat %d is not indexed", use.Name, a.seat)
			}
		}
	}
	if b.Retain(nil); indexed != held || held == 0 || len(b.roster.adapters.holders) > 0 {
		t.Errorf("%d indexed, %d held, and %d left without workers", indexed, held, len(b.roster.adapters.holders))
	}
}

func TestTheTimeOfASwapIsLearnedAndIsNotTakenForSlowness(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, accounts := newFleet(Auto, 1)
		a := accounts[0]
		warm(accounts, gpu)
		before := a.fit.speed.time(prefillOf(200, 0))
		a.Report(protocol.Load{Adapters: slotsOf(1, "")})
		for i := range 40 {
			_, booking := b.Book(b.NewPool(accounts), forAdapter(fmt.Sprint(i), i), 0)
			prefill, decode := seconds(0.6+gpu.step+gpu.time(prefillOf(200, 0))), seconds(19*gpu.step)
			time.Sleep(prefill)
			booking.Prefilled()
			time.Sleep(decode)
			booking.Release(served(metrics.Usage{Prompt: 200, Completion: 20}, metrics.Timing{Source: metrics.SourceEngine, Prefill: &prefill, Decode: &decode}))
		}
		norms, _ := b.listCandidates(&survey{pool: b.NewPool(accounts)}, Auto, Demand{}, b.Now())
		if after := a.fit.speed.time(prefillOf(200, 0)); math.Abs(norms.swap-0.6) > 0.05 || after > 1.5*before {
			t.Errorf("a swap of 0.6 s is taken for %.2f, and a prefill of %.3f s for %.3f", norms.swap, before, after)
		}
	})
}
