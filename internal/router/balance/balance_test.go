package balance

import (
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"flotilla/internal/metrics"
	"flotilla/internal/protocol"
	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/protocol/prefix"
)

func newFleet(policy Policy, size int) (*Balancer, []*Account) {
	b := New(policy, rand.New(rand.NewPCG(1, 2)))
	accounts := make([]*Account, size)
	for i := range accounts {
		accounts[i] = b.NewAccount(fmt.Sprint("w", i))
	}
	return b, accounts
}

// text returns so many tokens at four bytes each, which differ for each name.
func text(name any, tokens int) string {
	return strings.Repeat(fmt.Sprint(name, " "), 2*tokens)[:4*tokens]
}

func stream(prompt string) Demand {
	body := jsonedit.NewObject()
	body.Set("prompt", jsonedit.Value(`"`+prompt+`"`))
	return Demand{Sequences: 1, Prompt: prefix.Read("m", protocol.DialectCompletion, body), Generates: true, Streamed: true}
}

func served(usage metrics.Usage, timing metrics.Timing) *protocol.End {
	return &protocol.End{Outcome: protocol.OutcomeServed, Report: &metrics.Report{Usage: &usage, Timing: timing}}
}

// serve runs a request on an idle engine of the given speed, in virtual time.
func serve(a *Account, s speed, name any, prompt, output int, source metrics.Source) {
	demand := stream(text(name, prompt))
	demand.Streamed = source != ""
	_, booking := a.balancer.Book(a.balancer.NewPool([]*Account{a}), demand, 0)
	step := s.step + s.context*float64(prompt)
	prefill, decode := seconds(step+s.time(prefillOf(prompt, 0))), seconds(float64(output-1)*step)
	var timing metrics.Timing
	if time.Sleep(prefill); demand.Streamed {
		booking.Prefilled()
		timing = metrics.Timing{Source: source, Prefill: &prefill, Decode: &decode}
	}
	time.Sleep(decode)
	booking.Release(served(metrics.Usage{Prompt: prompt, Completion: output}, timing))
}

var gpu = speed{token: 1.0 / 20000, step: 0.01, context: 40e-9}

// warm gives each account a fit of its speed.
func warm(accounts []*Account, speeds ...speed) {
	for i := range 8 {
		for n, s := range speeds {
			serve(accounts[n], s, fmt.Sprint("warm", i, n), 500+1000*i, 20+10*(i%3), metrics.SourceEngine)
		}
	}
}

// burst books requests that do not end, and returns how many each account got.
func burst(b *Balancer, accounts []*Account, count int, prompt func(i int) string) []int {
	picks := make([]int, len(accounts))
	for i := range count {
		chosen, _ := b.Book(b.NewPool(accounts), stream(prompt(i)), 0)
		accounts[chosen].Report(protocol.Load{})
		picks[chosen]++
	}
	return picks
}

func TestStaleIdleReportsDoNotHideABurst(t *testing.T) {
	for _, speeds := range [][]speed{nil, {gpu, gpu, gpu, gpu}} {
		for _, tokens := range []int{2, 50, 500, 5000} {
			for _, equal := range []bool{true, false} {
				synctest.Test(t, func(t *testing.T) {
					b, accounts := newFleet(Auto, 4)
					warm(accounts, speeds...)
					picks := burst(b, accounts, 64, func(i int) string {
						if equal {
							i = 0
						}
						return text(i, tokens)
					})
					for _, got := range picks {
						if got < 15 || got > 17 {
							t.Fatalf("%d fitted, %d tokens, equal %t: %v", len(speeds), tokens, equal, picks)
						}
					}
				})
			}
		}
	}
}

func TestTiesAreSpread(t *testing.T) {
	for _, policy := range []Policy{Auto, LeastPrefill, LeastLoad, PowerOfTwo, RoundRobin, Random, ConsistentHash} {
		b, accounts := newFleet(policy, 4)
		picks := make([]int, 4)
		for i := range 4000 {
			chosen, booking := b.Book(b.NewPool(accounts), stream(fmt.Sprint(i)), 0)
			picks[chosen]++
			booking.Release(nil)
		}
		for _, count := range picks {
			if count < 900 || count > 1100 {
				t.Errorf("%s: %v", policy, picks)
			}
		}
	}
}

func TestChatsThatShareASystemPromptSpreadAndStay(t *testing.T) {
	for _, speeds := range [][]speed{nil, {gpu, gpu, gpu, gpu}} {
		synctest.Test(t, func(t *testing.T) {
			b, accounts := newFleet(Auto, 4)
			warm(accounts, speeds...)
			var chats [32]struct {
				text    string
				home    int
				booking *Booking
			}
			homes := make([]int, 4)
			for turn := range 5 {
				for i := range chats {
					c := &chats[i]
					if turn == 0 {
						c.text = text("system", 1000)
					} else {
						c.booking.Release(&protocol.End{Outcome: protocol.OutcomeServed})
					}
					c.text += text(fmt.Sprint(i, "-", turn), 300)
					var chosen int
					chosen, c.booking = b.Book(b.NewPool(accounts), stream(c.text), 0)
					if turn == 0 {
						c.home = chosen
						homes[chosen]++
						continue
					}
					if c.booking.Prefilled(); chosen != c.home {
						t.Errorf("%d fitted: turn %d of chat %d moved", len(speeds), turn, i)
					}
				}
				for i := range chats {
					chats[i].booking.Prefilled()
				}
			}
			if fmt.Sprint(homes) != "[8 8 8 8]" {
				t.Errorf("%d fitted: the chats began on %v", len(speeds), homes)
			}
		})
	}
}

func TestSpeedsAreFittedFromAnyKindOfTiming(t *testing.T) {
	for _, source := range []metrics.Source{metrics.SourceEngine, metrics.SourceWorker, ""} {
		synctest.Test(t, func(t *testing.T) {
			_, accounts := newFleet(Auto, 2)
			speeds := []speed{gpu, {token: 4 * gpu.token, step: 1.5 * gpu.step, context: 2 * gpu.context}}
			random := rand.New(rand.NewPCG(3, 4))
			for i := range 400 {
				serve(accounts[i%2], speeds[i%2], i, 100+random.IntN(30000), 2+random.IntN(200), source)
			}
			for i, want := range speeds {
				got := accounts[i].fit.speed
				for _, work := range []sample{{prefill: prefillOf(15000, 0)}, {steps: 1, context: 15000}} {
					if math.Abs(got.predict(work)/want.predict(work)-1) > 0.2 {
						t.Errorf("timed by %q: fitted %v, want %v", source, got, want)
					}
				}
			}
		})
	}
}

func TestASlowWorkerGetsLessAndANewOneItsShare(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, accounts := newFleet(Auto, 3)
		warm(accounts, gpu, gpu.slower(2))
		picks := burst(b, accounts, 60, func(i int) string { return text(i, 2000) })
		if fast, slow, unknown := picks[0], picks[1], picks[2]; slow == 0 || 3*slow > 2*fast || unknown <= slow || unknown >= fast {
			t.Errorf("a fast, a slow and a new worker got %v", picks)
		}
	})
}

func TestAWorkerThatAwaitsItsFirstTokensMakesNoOtherLookSlow(t *testing.T) {
	for _, open := range []bool{true, false} {
		b, accounts := newFleet(Auto, 2)
		accounts[0].Report(protocol.Load{TokenGap: 10 * time.Millisecond, TokenGapIsOpen: open})
		accounts[1].Report(protocol.Load{TokenGap: 100 * time.Millisecond, TokenGapIsOpen: true})
		norms, _ := b.listCandidates(&survey{pool: b.NewPool(accounts)}, Auto, Demand{}, b.Now())
		if slow := accounts[1].option(&norms, b.Now()).speed != norms.typical; slow == open {
			t.Errorf("beside a gap of which open is %t, slow is %t", open, slow)
		}
	}
}

func TestALongPrefillDoesNotMakeANewWorkerLookSlow(t *testing.T) {
	for gap, want := range map[time.Duration]bool{2 * time.Second: false, 40 * time.Second: true} {
		synctest.Test(t, func(t *testing.T) {
			b, accounts := newFleet(Auto, 2)
			warm(accounts, gpu)
			accounts[0].Report(protocol.Load{TokenGap: 10 * time.Millisecond})
			_, booking := b.Book(b.NewPool(accounts[1:]), stream(text("a", 40000)), 0)
			for _, when := range []string{"during", "after"} {
				accounts[1].Report(protocol.Load{TokenGap: gap})
				norms, _ := b.listCandidates(&survey{pool: b.NewPool(accounts)}, Auto, Demand{}, b.Now())
				if slow := accounts[1].option(&norms, b.Now()).speed != norms.typical; slow != want {
					t.Errorf("%v between tokens %s a prefill of 2 s: slow is %t", gap, when, slow)
				}
				if when == "during" {
					booking.Prefilled()
				}
			}
		})
	}
}

func TestAWorkerThatWasSlowGetsAnotherChance(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, accounts := newFleet(Auto, 2)
		warm(accounts, gpu, gpu.slower(3))
		picks := make([]int, 2)
		for i := range 300 {
			chosen, booking := b.Book(b.NewPool(accounts), stream("hi"), 0)
			booking.Release(nil)
			serve(accounts[chosen], gpu, i, 1000, 100, metrics.SourceEngine)
			picks[chosen]++
		}
		if picks[1] < 10 {
			t.Errorf("picks: %v", picks)
		}
	})
}

func TestASpeedFarFromTheAssumedProportionsIsFitted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, accounts := newFleet(Auto, 1)
		want := speed{token: gpu.token, step: gpu.step, context: 20 * gpu.context}
		random := rand.New(rand.NewPCG(3, 4))
		for i := range 400 {
			serve(accounts[0], want, i, 100+random.IntN(12000), 2+random.IntN(200), metrics.SourceEngine)
		}
		if got := accounts[0].fit.speed; math.Abs(got.context/want.context-1) > 0.2 {
			t.Errorf("fitted %v, want %v", got, want)
		}
	})
}

func TestTheSquareOfALongPrefillIsLearned(t *testing.T) {
	h200 := speed{token: 15.2e-6, pair: 0.84e-9, step: 6.1e-3, context: 29e-9}
	for _, want := range []speed{h200, gpu} {
		synctest.Test(t, func(t *testing.T) {
			_, accounts := newFleet(Auto, 1)
			random := rand.New(rand.NewPCG(3, 4))
			for i := range 100 {
				serve(accounts[0], want, i, 100+random.IntN(1<<(10+random.IntN(7))), 2+random.IntN(200), metrics.SourceEngine)
			}
			for _, work := range []prefill{prefillOf(2000, 0), prefillOf(100000, 0), prefillOf(100000, 98000)} {
				if got := accounts[0].fit.speed.time(work); math.Abs(got/want.time(work)-1) > 0.15 {
					t.Errorf("%+v takes %.3f s by the fit, and %.3f s by %+v", work, got, want.time(work), want)
				}
			}
		})
	}
}

func TestPromptsThatShareAStepDoNotLookSlow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, accounts := newFleet(Auto, 1)
		for i := range 50 {
			const prompt, output = 2000, 4
			var bookings []*Booking
			for n := range 1 + i%4 {
				_, booking := b.Book(b.NewPool(accounts), stream(text(fmt.Sprint(i, "-", n), prompt)), 0)
				bookings = append(bookings, booking)
			}
			tokens := float64(len(bookings) * prompt)
			first, rest := seconds(gpu.step+tokens*(gpu.token+gpu.context)), seconds((output-1)*(gpu.step+tokens*gpu.context))
			time.Sleep(first)
			for _, booking := range bookings {
				booking.Prefilled()
			}
			time.Sleep(rest)
			for _, booking := range bookings {
				booking.Release(served(metrics.Usage{Prompt: prompt, Completion: output}, metrics.Timing{Source: metrics.SourceEngine, Prefill: &first, Decode: &rest}))
			}
		}
		for _, work := range []sample{{prefill: prefillOf(2000, 0)}, {steps: 1, context: 4000}} {
			if got := accounts[0].fit.speed; math.Abs(got.predict(work)/gpu.predict(work)-1) > 0.1 {
				t.Errorf("fitted %v, want %v", got, gpu)
			}
		}
	})
}

func TestAPromptCountsAsPrefilledIfItsEndIsAllThatComes(t *testing.T) {
	for _, streamed := range []bool{true, false} {
		b, accounts := newFleet(Auto, 1)
		demand := stream(text("a", 20000))
		demand.Streamed = streamed
		_, booking := b.Book(b.NewPool(accounts), demand, 0)
		booking.Release(served(metrics.Usage{Prompt: 20000, Completion: 1}, metrics.Timing{}))
		if got := accounts[0].meter.prefilled; got != prefillOf(20000, 0) {
			t.Errorf("streamed %t: the worker has prefilled %+v", streamed, got)
		}
	}
}

func TestRecentPrefillsCountAgainstAWorkerUntilTheyFade(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, accounts := newFleet(Auto, 2)
		warm(accounts, gpu, gpu)
		accounts[0].Report(protocol.Load{Requests: 1})
		accounts[1].Report(protocol.Load{Requests: 8})
		for i := range 5 {
			serve(accounts[0], gpu, i, 20000, 10, metrics.SourceEngine)
		}
		for _, want := range []int{1, 0} {
			chosen, booking := b.Book(b.NewPool(accounts), stream("hi"), 0)
			if booking.Release(nil); chosen != want {
				t.Errorf("chose %d, want %d", chosen, want)
			}
			time.Sleep(time.Hour)
		}
	})
}

func TestGroupsOfSamplesStayWithTheirPromptBeforeAnyFit(t *testing.T) {
	b, accounts := newFleet(Auto, 4)
	for _, a := range accounts {
		a.Report(protocol.Load{Requests: 8, ContextTokens: 128000})
	}
	for group := range 8 {
		used := map[int]bool{}
		for range 16 {
			chosen, _ := b.Book(b.NewPool(accounts), stream(text(group, 16000)), 0)
			used[chosen] = true
		}
		if len(used) != 1 {
			t.Errorf("group %d went to %d workers", group, len(used))
		}
	}
}

func TestUsageCorrectsTheEstimates(t *testing.T) {
	b, accounts := newFleet(Auto, 1)
	// The engine's tokens have two bytes, and it caches nothing.
	book := func() protocol.Work {
		_, booking := b.Book(b.NewPool(accounts), stream(text("a", 2048)), 0)
		booking.Release(served(metrics.Usage{Prompt: 4096, Completion: 1, Cached: new(0)}, metrics.Timing{}))
		return booking.Work
	}
	if work := book(); work.ContextTokens != 2048 || work.PromptTokens != 2048 {
		t.Errorf("at first: %+v", work)
	}
	if work := book(); work.PromptTokens != 0 {
		t.Errorf("a repeat: %+v", work)
	}
	for range 20 {
		book()
	}
	if work := book(); work.ContextTokens < 4000 || work.PromptTokens < 3900 {
		t.Errorf("after twenty misses: %+v", work)
	}
}

func TestAnAbsurdUsageDoesNotBreakTheBooks(t *testing.T) {
	for _, tokens := range []int{mostTokens, 1e13} {
		b, accounts := newFleet(Auto, 2)
		_, booking := b.Book(b.NewPool(accounts), stream("hi"), 0)
		booking.Release(served(metrics.Usage{Prompt: tokens, Completion: tokens}, metrics.Timing{}))
		accounts[1].Report(protocol.Load{Requests: 1, Limit: 1})
		for i := range 4 {
			if _, booking = b.Book(b.NewPool(accounts), stream(text(i, 100000)), 0); booking == nil || booking.Work.PromptPairs < 0 {
				t.Fatalf("after a usage of %d tokens, the booking is %+v", tokens, booking)
			}
		}
	}
}

func TestAPromptThatWasNotComputedLeavesTheIndexAsItWas(t *testing.T) {
	onlyClosed := &protocol.End{Outcome: protocol.OutcomeServed, Report: &metrics.Report{Carried: 5}}
	for _, end := range []*protocol.End{nil, {Outcome: protocol.OutcomeRefused}, {Outcome: protocol.OutcomeFull}, onlyClosed} {
		b, accounts := newFleet(Auto, 1)
		accounts[0].Learn(protocol.Cache{Capacity: 1000})
		_, booking := b.Book(b.NewPool(accounts), stream(text("a", 640)), 0)
		booking.Release(&protocol.End{Outcome: protocol.OutcomeServed})
		longer := stream(text("a", 640) + text("b", 5000))
		_, booking = b.Book(b.NewPool(accounts), longer, 0)
		booking.Release(end)
		if got := accounts[0].index.Match(longer.blocks()).Blocks; got != 20 {
			t.Errorf("after %+v it has %d blocks", end, got)
		}
	}
}

func TestAFullWorkerTakesNothingUntilItHasRoom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, accounts := newFleet(Auto, 1)
		expect := func(when string, demand Demand, want int) *Booking {
			chosen, booking := b.Book(b.NewPool(accounts), demand, 0)
			if chosen != want {
				t.Fatalf("%s: got %d, want %d", when, chosen, want)
			}
			return booking
		}
		accounts[0].Report(protocol.Load{Requests: 3, Limit: 4})
		booking := expect("below the limit", stream("a"), 0)
		expect("at the limit", stream("b"), NoneNow)
		expect("without a prompt", Demand{Sequences: 1}, 0).Release(nil)
		for range 2 * failuresToDistrust {
			booking.Release(&protocol.End{Outcome: protocol.OutcomeFull})
			expect("just sent back", stream("b"), NoneNow)
			time.Sleep(fullPause)
			booking = expect("after the pause", stream("b"), 0)
		}
		if accounts[0].Statement().Resting {
			t.Error("being full counted against the worker")
		}
	})
}

func TestSessionsAreBoundedAndTheActiveOnesKept(t *testing.T) {
	var s sessions
	for i := range uint64(5 * sessionGeneration) {
		if s.put(i+2, 9); i%1000 == 0 {
			s.put(1, 7)
		}
	}
	if size := len(s.young) + len(s.old); size > 2*sessionGeneration || s.get(1) != 7 || s.get(2) != 0 {
		t.Errorf("%d sessions; the active one is on %d and the oldest on %d", size, s.get(1), s.get(2))
	}
}

func TestAPromptWithoutAStreamLeavesTheQueueAtItsPredictedPrefill(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, accounts := newFleet(Auto, 1)
		warm(accounts, gpu)
		demand := stream(text("a", 60000))
		demand.Streamed = false
		_, booking := b.Book(b.NewPool(accounts), demand, 0)
		for _, step := range []struct {
			after time.Duration
			want  Load
		}{{2700 * time.Millisecond, Load{QueuedTokens: 60000, QueuedPairs: 60000 * 60000 / 2, Sequences: 1, ContextTokens: 60000}}, {600 * time.Millisecond, Load{QueuedTokens: 0, QueuedPairs: 0, Sequences: 1, ContextTokens: 60000}}} {
			time.Sleep(step.after)
			synctest.Wait()
			if got := accounts[0].Statement().Total; got != step.want {
				t.Errorf("load is %v, want %v", got, step.want)
			}
		}
		booking.Release(nil)
		if got := accounts[0].Statement(); got != (Statement{}) {
			t.Errorf("left over: %+v", got)
		}
	})
}

func TestSamplesStayTogetherUnlessSpreadingIsCheaper(t *testing.T) {
	for promptTokens, workers := range map[int]int{4000: 1, 2: 4} {
		b, accounts := newFleet(Auto, 4)
		demand, used := stream(text("a", promptTokens)), map[int]bool{}
		demand.Family, demand.MaxTokens = &Family{}, 50
		for range 16 {
			chosen, _ := b.Book(b.NewPool(accounts), demand, 0)
			used[chosen] = true
		}
		if len(used) != workers {
			t.Errorf("16 samples of %d tokens went to %d workers, want %d", promptTokens, len(used), workers)
		}
	}
}

func TestAFailingWorkerIsRestedAndReturnsUnaided(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, accounts := newFleet(Auto, 2)
		b.Book(b.NewPool(accounts[1:]), Demand{Sequences: 5, Streamed: true}, 0)
		// sendFor sends 100 requests a second, and counts those that the idle worker gets.
		sendFor := func(duration time.Duration, outcome protocol.Outcome) (count int) {
			for end := time.Now().Add(duration); time.Now().Before(end); time.Sleep(10 * time.Millisecond) {
				chosen, booking := b.Book(b.NewPool(accounts), Demand{Sequences: 1, Streamed: true}, 0)
				if chosen == 0 {
					count++
					booking.Release(&protocol.End{Outcome: outcome})
				} else {
					booking.Release(nil)
				}
			}
			return count
		}
		if got := sendFor(time.Second, protocol.OutcomeRefused); got != 100 {
			t.Errorf("with client errors it got %d of 100", got)
		}
		if got := sendFor(time.Minute, protocol.OutcomeFailed); got < failuresToDistrust+1 || got > 12 {
			t.Errorf("while failing it got %d of 6000", got)
		}
		sendFor(longestRest, protocol.OutcomeServed)
		if got := sendFor(time.Second, protocol.OutcomeServed); got != 100 {
			t.Errorf("after its recovery it got %d of 100", got)
		}
	})
}

func TestAWithdrawnPromptStaysWhileAnotherCallHasBookedIt(t *testing.T) {
	for _, first := range []int{0, 1} {
		for end, want := range map[*protocol.End]int{nil: 0, {Outcome: protocol.OutcomeServed}: 20} {
			b, accounts := newFleet(Auto, 1)
			var bookings [2]*Booking
			for i := range bookings {
				_, bookings[i] = b.Book(b.NewPool(accounts), stream(text("shared", 640)+text(i, 640)), 0)
			}
			held := func() int { return accounts[0].index.Match(bookings[first].demand.blocks()).Blocks }
			if bookings[first].Release(nil); held() != 20 {
				t.Errorf("call %d left, and %d of its blocks stay for the other", first, held())
			}
			if bookings[1-first].Release(end); held() != want {
				t.Errorf("call %d left, the other ended with %+v, and %d blocks stay", first, end, held())
			}
		}
	}
}

func TestOnlyAMuchSlowerWorkerIsLeftFreeWhileTheQuickOneIsFull(t *testing.T) {
	for times, want := range map[float64]int{2: 1, 20: NoneNow} {
		synctest.Test(t, func(t *testing.T) {
			b, accounts := newFleet(Auto, 2)
			warm(accounts[1:], gpu.slower(times))
			warm(accounts[:1], gpu)
			accounts[0].Report(protocol.Load{Requests: 32, Limit: 32})
			if chosen, _ := b.Book(b.NewPool(accounts), stream("hi"), 0); chosen != want {
				t.Errorf("%v times slower: chose %d, want %d", times, chosen, want)
			}
		})
	}
}
