package balance

import (
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"

	"flotilla/metrics"
	"flotilla/protocol"
)

func newFleet(size int) (*Balancer, []*Account) {
	b := New(rand.New(rand.NewPCG(1, 2)))
	accounts := make([]*Account, size)
	for i := range accounts {
		accounts[i] = b.NewAccount()
	}
	return b, accounts
}

func TestTheCheapestWorkerIsChosen(t *testing.T) {
	for name, c := range map[string]struct {
		loads  []Load
		prompt int
		want   int
	}{
		"an idle worker beats a busy one":               {[]Load{{Sequences: 1}, {}}, 100, 1},
		"a short prompt avoids a queue of prefills":     {[]Load{{QueuedTokens: 8000, Sequences: 1}, {Sequences: 9}}, 100, 1},
		"a long prompt avoids stalling a large batch":   {[]Load{{QueuedTokens: 8000, Sequences: 1}, {Sequences: 9}}, 8000, 0},
		"a call without a prompt still counts requests": {[]Load{{Sequences: 2}, {Sequences: 1}, {Sequences: 3}}, 0, 1},
	} {
		var options []option
		for _, load := range c.loads {
			options = append(options, option{load, c.prompt})
		}
		if got := cheapest(options, func(int) int { panic("no tie") }); got != c.want {
			t.Errorf("%s: chose %d", name, got)
		}
	}
}

func TestStaleIdleReportsDoNotHideABurst(t *testing.T) {
	b, accounts := newFleet(4)
	for range 64 {
		chosen, _ := b.Book(accounts, Demand{Sequences: 1, PromptTokens: 50, Streamed: true})
		accounts[chosen].Report(protocol.Load{})
	}
	for _, account := range accounts {
		if got := account.Statement().Requests; got != 16 {
			t.Errorf("a worker got %d of 64", got)
		}
	}
}

func TestTiesAreSpread(t *testing.T) {
	b, accounts := newFleet(4)
	picks := make([]int, 4)
	for range 4000 {
		chosen, lease := b.Book(accounts, Demand{Sequences: 1, Streamed: true})
		picks[chosen]++
		lease.Release(nil)
	}
	for _, count := range picks {
		if count < 900 || count > 1100 {
			t.Errorf("picks: %v", picks)
		}
	}
}

func TestAPromptWithoutAStreamLeavesTheQueueAtItsPredictedPrefill(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, accounts := newFleet(1)
		_, first := b.Book(accounts, Demand{Sequences: 1, PromptTokens: 100, Streamed: true})
		first.Release(&protocol.End{Report: &metrics.Report{Timing: metrics.Timing{Prefill: new(time.Second)}}})

		_, lease := b.Book(accounts, Demand{Sequences: 1, PromptTokens: 300})
		for _, step := range []struct {
			after time.Duration
			want  Load
		}{{2900 * time.Millisecond, Load{300, 1}}, {200 * time.Millisecond, Load{0, 1}}} {
			time.Sleep(step.after)
			synctest.Wait()
			if got := accounts[0].Statement().Total; got != step.want {
				t.Errorf("load is %v, want %v", got, step.want)
			}
		}
		lease.Release(nil)
		if got := accounts[0].Statement(); got != (Statement{}) {
			t.Errorf("left over: %+v", got)
		}
	})
}

func TestSamplesStayTogetherUnlessSpreadingIsCheaper(t *testing.T) {
	for promptTokens, workers := range map[int]int{2000: 1, 2: 4} {
		b, accounts := newFleet(4)
		family, used := &Family{}, map[int]bool{}
		for range 16 {
			chosen, _ := b.Book(accounts, Demand{Sequences: 1, PromptTokens: promptTokens, Streamed: true, Family: family})
			used[chosen] = true
		}
		if len(used) != workers {
			t.Errorf("16 samples of %d tokens went to %d workers, want %d", promptTokens, len(used), workers)
		}
	}
}

func TestAFailingWorkerIsRestedAndReturnsUnaided(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, accounts := newFleet(2)
		b.Book(accounts[1:], Demand{Sequences: 5, Streamed: true})
		// sendFor sends 100 requests a second, and counts those that the idle worker gets.
		sendFor := func(duration time.Duration, outcome protocol.Outcome) (count int) {
			for end := time.Now().Add(duration); time.Now().Before(end); time.Sleep(10 * time.Millisecond) {
				chosen, lease := b.Book(accounts, Demand{Sequences: 1, Streamed: true})
				if chosen == 0 {
					count++
					lease.Release(&protocol.End{Outcome: outcome})
				} else {
					lease.Release(nil)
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
