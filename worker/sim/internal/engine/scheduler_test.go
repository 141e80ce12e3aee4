package engine

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"flotilla/worker/sim/internal/model"
)

func words(n int) []model.Token { return model.Encode(strings.Repeat(" word", n)) }

// step runs one step by hand and returns the tokens computed for each sequence.
func step(e *Engine) []int {
	now := time.Unix(1, 0)
	batch := e.sched.plan(nil, now)
	e.sched.complete(batch, now)
	var tokens []int
	for _, w := range batch {
		tokens = append(tokens, w.tokens)
	}
	return tokens
}

func TestPrefillIsChunkedBehindDecodesAndWaitsForASlot(t *testing.T) {
	e := New(Limits{MaxSeqs: 2, MaxBatchedTokens: 40, KVCacheTokens: 1024}, Cost{})
	e.Submit([]Request{
		{Prompt: words(10), MaxTokens: 4, CacheSalt: "a"},
		{Prompt: words(100), MaxTokens: 3, CacheSalt: "b"},
		{Prompt: words(5), MaxTokens: 1},
	}, NoPause)
	for i, want := range [][]int{{10, 30}, {1, 39}, {1, 31}, {1, 1}, {1, 5}, nil} {
		if got := step(e); !slices.Equal(got, want) {
			t.Errorf("step %d computed %v, want %v", i, got, want)
		}
	}
}

func TestASequenceIsPassedOverOnlyOnceAStepHasHadNoRoomForIt(t *testing.T) {
	e := New(Limits{MaxSeqs: 2, MaxBatchedTokens: 100, KVCacheTokens: 1024}, Cost{})
	for i, want := range [][2]int{{0, 0}, {0, 0}, {0, 1}, {1, 2}} {
		e.Submit([]Request{{Prompt: words(1), MaxTokens: 100, IgnoreEOS: true}}, NoPause)
		before := e.Stats().PassedOver
		step(e)
		if got := [2]int{before, e.Stats().PassedOver}; got != want {
			t.Errorf("sequence %d: passed over before and after a step %v, want %v", i, got, want)
		}
	}
}

func TestCachedPrefixIsNotComputedAgain(t *testing.T) {
	e := New(Limits{MaxSeqs: 4, MaxBatchedTokens: 1000, KVCacheTokens: 1024}, Cost{})
	e.Submit([]Request{
		{Prompt: words(64), MaxTokens: 1},
		{Prompt: words(70), MaxTokens: 1},
		{Prompt: words(64), MaxTokens: 1}, // its last token must be computed, so its last block is
		{Prompt: words(64), MaxTokens: 1, CacheSalt: "other"},
	}, NoPause)
	if got, want := step(e), []int{64, 6, 16, 64}; !slices.Equal(got, want) {
		t.Errorf("computed %v, want %v", got, want)
	}
	if stats := e.Stats(); stats.CacheHits != 112 || stats.CacheQueries != 262 {
		t.Errorf("%d hits of %d, want 112 of 262", stats.CacheHits, stats.CacheQueries)
	}
}

func TestUnreadJobStandsStillWhileOthersGoOn(t *testing.T) {
	e := New(Limits{MaxSeqs: 2, MaxBatchedTokens: 100, KVCacheTokens: 4096}, Cost{})
	request := []Request{{Prompt: words(1), MaxTokens: 1000, IgnoreEOS: true}}
	unread, read := e.Submit(request, NoPause), e.Submit(request, NoPause)
	received := 0
	for step(e) != nil {
		received += len(read.Take(nil))
	}
	if held := len(unread.Take(nil)); received != 1000 || held != maxUnread {
		t.Errorf("%d outputs received and %d held, want 1000 and %d", received, held, maxUnread)
	}
	if step(e) == nil {
		t.Error("reading did not restart the job")
	}
}

// Whatever the limits, aborts and freezes, every sequence gets the tokens that
// the model gives it alone, no limit is exceeded, and all is freed at the end.
func TestSchedulingNeverChangesTheTokens(t *testing.T) {
	var preemptions, accepted, hits int
	for seed := range uint64(150) {
		random := rand.New(rand.NewPCG(seed, 0))
		limits := Limits{MaxSeqs: 1 + random.IntN(6), MaxBatchedTokens: 1 + random.IntN(64), KVCacheTokens: 144 + random.IntN(100), Drafts: random.IntN(5)}
		e := New(limits, Cost{})
		var jobs []*Job
		for range 10 {
			jobs = append(jobs, e.Submit([]Request{{
				Prompt: words(1 + random.IntN(80)), MaxTokens: 1 + random.IntN(64),
				Sampling: model.Sampling{Seed: random.Uint64N(3)}, IgnoreEOS: random.IntN(2) == 0,
			}}, NoPause))
		}
		for steps := 0; len(e.sched.running)+len(e.sched.waiting) > 0; steps++ {
			if steps > 10_000 {
				t.Fatalf("seed %d: no progress", seed)
			}
			batch := e.sched.plan(nil, time.Unix(1, 0))
			checkLimits(t, e.sched, batch)
			if random.IntN(100) == 0 {
				jobs[random.IntN(len(jobs))].Abort()
			}
			e.Freeze(random.IntN(20) == 0)
			e.sched.complete(batch, time.Unix(1, 0))
		}
		for _, job := range jobs {
			checkTokens(t, job)
		}
		stats := e.Stats()
		if stats.CacheUsage != 0 {
			t.Fatalf("seed %d: cache usage %v at rest", seed, stats.CacheUsage)
		}
		preemptions, accepted, hits = preemptions+stats.Preemptions, accepted+stats.AcceptedTokens, hits+stats.CacheHits
	}
	if min(preemptions, accepted, hits) == 0 {
		t.Errorf("not all was exercised: %d preemptions, %d accepted drafts, %d cache hits", preemptions, accepted, hits)
	}
}

func checkLimits(t *testing.T, s *scheduler, batch []work) {
	t.Helper()
	tokens := 0
	for _, w := range batch {
		tokens += w.tokens
	}
	held := map[*block]bool{}
	for _, seq := range s.running {
		if len(seq.blocks) < blocksFor(seq.computed) {
			t.Fatalf("%d tokens in %d blocks", seq.computed, len(seq.blocks))
		}
		for _, b := range seq.blocks {
			held[b] = true
		}
	}
	c := s.cache
	if tokens > s.limits.MaxBatchedTokens || len(s.running) > s.limits.MaxSeqs || len(held) != c.used || c.used+c.nIdle > c.capacity {
		t.Fatalf("%+v: %d tokens, %d running, %d blocks held, %d used, %d idle", s.limits, tokens, len(s.running), len(held), c.used, c.nIdle)
	}
}

func checkTokens(t *testing.T, job *Job) {
	t.Helper()
	req := job.seqs[0].Request
	context := model.NewContext(req.Prompt, req.Sampling)
	var want, got []model.Token
	for len(want) < req.MaxTokens && !slices.Contains(want, model.EOS) {
		want = append(want, context.Next(!req.IgnoreEOS))
	}
	outputs := job.Take(nil)
	for _, out := range outputs {
		got = append(got, out.Tokens...)
	}
	if outputs[len(outputs)-1].Result.Finish == Aborted {
		want = want[:len(got)]
	}
	if !slices.Equal(got, want) {
		t.Fatalf("got %q, want %q", model.Decode(got), model.Decode(want))
	}
}
