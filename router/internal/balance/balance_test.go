package balance

import (
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"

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
		if got := cheapest(c.loads, c.prompt, func(int) int { panic("no tie") }); got != c.want {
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
		lease.Release()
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
		first.Learn(time.Second)
		first.Release()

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
		lease.Release()
		if got := accounts[0].Statement(); got != (Statement{}) {
			t.Errorf("left over: %+v", got)
		}
	})
}
