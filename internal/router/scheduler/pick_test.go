package scheduler

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"runtime"
	"strings"
	"testing"
	"time"
	"weak"

	"flotilla/internal/metrics"
	"flotilla/internal/protocol"
	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/router/balance"
	"flotilla/internal/router/fleet"
	reading "flotilla/internal/router/prompt"
)

// longChat returns a chat of 16 KiB, of which 4 are a system prompt that all share and 2 are its last message.
func longChat(b *testing.B, id int, last string) *jsonedit.Object {
	lines := func(start any, kib int) string { return strings.Repeat(fmt.Sprintf(`%-126v\n`, start), 8*kib) }
	body, err := jsonedit.Parse(fmt.Appendf(nil, `{"stream":true,"messages":[{"role":"system","content":"%s"},{"role":"user","content":"%s"},
		{"role":"assistant","content":"%s"},{"role":"user","content":"%s"}]}`, lines("system", 4), lines(id, 4), lines(id, 6), lines(last, 2)))
	if err != nil {
		b.Fatal(err)
	}
	return body
}

// busyFleet is workers that are all fitted, and have full caches that hold the system prompt.
type busyFleet struct {
	*rig
	// next has a chat for each worker, whose history that one holds.
	next []*jsonedit.Object
	// other is the entries of a chat.
	other  []byte
	random *rand.Rand
}

func newBusyFleet(b *testing.B, size int) *busyFleet {
	f := &busyFleet{rig: newRig(b.Context(), func() {}, byDefault), random: rand.New(rand.NewPCG(1, 2))}
	demandOf := func(body *jsonedit.Object) balance.Demand { return reading.Demand("m", "", protocol.DialectChat, body) }
	f.other = demandOf(longChat(b, -1, "other")).Prompt.Entries(0, 0.25, 4296)
	end := &protocol.End{Outcome: protocol.OutcomeServed, Report: &metrics.Report{
		Usage:  &metrics.Usage{Prompt: 4096, Completion: 200},
		Timing: metrics.Timing{Source: metrics.SourceEngine, Prefill: new(200 * time.Millisecond), Decode: new(2 * time.Second)},
	}}
	f.join("first", 0)
	like := f.workers[0]
	f.workers = make([]fleet.Worker, size)
	for i := range f.workers {
		w := &f.workers[i]
		*w = like
		w.Name, w.StartID, w.Account = fmt.Sprint(i), fmt.Sprint(i), f.Balancer.NewAccount(fmt.Sprint(i))
		for range 120 {
			w.Account.Learn(f.news())
		}
		earlier := demandOf(longChat(b, i, "earlier"))
		for range 8 {
			_, booking := f.Balancer.Book(f.Balancer.NewPool([]*balance.Account{w.Account}), earlier, 0)
			booking.Release(end)
		}
		w.Account.Report(loadOf(i))
		f.next = append(f.next, longChat(b, i, "now"))
	}
	f.publish()
	f.pick(b, 0)
	return f
}

func loadOf(i int) protocol.Load {
	return protocol.Load{Requests: i % 7, QueuedTokens: i % 3 * 500, ContextTokens: i % 7 * 4096, Limit: 128}
}

// news returns what a worker says of a new chat.
func (f *busyFleet) news() protocol.Cache {
	const entrySize, systemBlocks = 12, 32 // which come last
	for at := 0; at < len(f.other)-systemBlocks*entrySize; at += entrySize {
		binary.LittleEndian.PutUint64(f.other[at:], f.random.Uint64())
	}
	return protocol.Cache{Entries: f.other}
}

func (f *busyFleet) pick(b *testing.B, i int) {
	lease, err := f.Acquire(f.ctx, Need{
		Ticket: Ticket{Since: time.Now(), NoWorkerWait: time.Hour}, Fit: Fit{Model: "m", Route: chatRoute, Limit: 4096, Length: 4096},
		Demand: reading.Demand("m", "", protocol.DialectChat, f.next[i%len(f.next)]),
	})
	if err != nil {
		b.Fatal(err)
	}
	lease.Release(nil)
}

// compareFleets times a step in fleets of three sizes. They take turns, each long enough to
// warm the processor's caches as far as its size allows.
func compareFleets(b *testing.B, step func(f *busyFleet, i int)) {
	const turn = 5000
	sizes := []int{64, 1000, 2500}
	fleets, took := make([]*busyFleet, len(sizes)), make([]time.Duration, len(sizes))
	for n, size := range sizes {
		fleets[n] = newBusyFleet(b, size)
	}
	for b.Loop() {
		for n, f := range fleets {
			start := time.Now()
			for i := range turn {
				step(f, i)
			}
			took[n] += time.Since(start)
		}
	}
	b.ReportMetric(0, "ns/op")
	for n, size := range sizes {
		if b.ReportMetric(took[n].Seconds()*1e6/float64(turn*b.N), fmt.Sprint("µs/", size)); n > 0 {
			b.ReportMetric(float64(took[n])/float64(took[0]), fmt.Sprint(size, "/", sizes[0]))
		}
	}
}

// BenchmarkPick hashes a chat whose history one worker holds, acquires a lease for it and releases that.
func BenchmarkPick(b *testing.B) { compareFleets(b, func(f *busyFleet, i int) { f.pick(b, i) }) }

// BenchmarkLearn takes in the blocks of another router's new chat, which evict as many, and two reports of load.
func BenchmarkLearn(b *testing.B) {
	compareFleets(b, func(f *busyFleet, i int) {
		account := f.workers[f.random.IntN(len(f.workers))].Account
		account.Report(loadOf(i))
		account.Learn(f.news())
		account.Report(loadOf(i + 1))
	})
}

// BenchmarkNewView makes a view of the same workers, and picks in it.
func BenchmarkNewView(b *testing.B) {
	f := newBusyFleet(b, 2500)
	for i := 0; b.Loop(); i++ {
		b.StopTimer()
		f.current.Store(f.View().Next(f.View().Workers, fleet.Bounds{}, time.Now()))
		b.StartTimer()
		f.pick(b, i)
	}
}

func TestNothingIsKeptOfAWorkerThatLeavesALargeFleet(t *testing.T) {
	inBubble(t, byDefault, func(t *testing.T, r *rig) {
		for i := range 20 {
			r.join(fmt.Sprint(i), 1)
		}
		c := r.ask("a", prompt(strings.Repeat("long ", 500)))
		name, account := c.outcome(), weak.Make(c.lease.Worker.Account)
		r.release(c)
		r.leave(name)
		r.ask(strings.Repeat("a", 20))
		expect(t, "served", len(r.ended()), 1+19)
		runtime.GC()
		expect(t, "its account is gone", account.Value() == nil, true)
		r.finish(20)
	})
}
