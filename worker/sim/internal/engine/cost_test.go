package engine

import (
	"math"
	"slices"
	"testing"
	"time"
)

func TestAPrefillPaysTheSquareOfWhatIsNotCachedHoweverItIsCut(t *testing.T) {
	for _, budget := range []int{1, 50, 1000} {
		e := New(Limits{MaxSeqs: 1, MaxBatchedTokens: budget, KVCacheTokens: 1024}, Cost{Square: 1})
		for _, test := range []struct{ prompt, cached int }{{160, 0}, {400, 160}} {
			e.Submit([]Request{{Prompt: words(test.prompt), MaxTokens: 5, IgnoreEOS: true}}, NoPause)
			var paid float64
			for batch := e.sched.plan(nil, time.Unix(1, 0)); batch != nil; batch = e.sched.plan(nil, time.Unix(1, 0)) {
				paid += e.cost.of(batch)
				e.sched.complete(batch, time.Unix(1, 0))
			}
			if want := test.prompt*test.prompt - test.cached*test.cached; paid != float64(want) {
				t.Errorf("%+v in chunks of %d: paid %g, want %d", test, budget, paid, want)
			}
		}
	}
}

func TestDriftOutlastsTheStepsOverWhichJitterAveragesOut(t *testing.T) {
	const stretches, steps = 2000, 100
	for _, test := range []struct {
		noise             Noise
		ofStep, ofStretch float64 // standard deviations
	}{
		{Noise{Jitter: 0.1, Seed: 1}, 0.1, 0.01},
		{Noise{Drift: 0.1, Period: 4 * steps * time.Second, Seed: 1}, 0.1, 0.1},
	} {
		var sum, stepSquares, stretchSquares float64
		for stretch := range uint64(stretches) {
			var mean float64
			for i := stretch * steps; i < (stretch+1)*steps; i++ {
				off := test.noise.factor(i, time.Duration(i)*time.Second) - 1
				mean, stepSquares = mean+off/steps, stepSquares+off*off
			}
			sum, stretchSquares = sum+mean, stretchSquares+mean*mean
		}
		bias, ofStep, ofStretch := sum/stretches, math.Sqrt(stepSquares/stretches/steps), math.Sqrt(stretchSquares/stretches)
		if math.Abs(bias) > 0.015 || math.Abs(ofStep/test.ofStep-1) > 0.15 || math.Abs(ofStretch/test.ofStretch-1) > 0.15 {
			t.Errorf("%+v: off by %.3f on average, %.3f in a step and %.3f in a stretch", test, bias, ofStep, ofStretch)
		}
	}
}

// As in vLLM: the youngest gives way, goes to the head of the queue, and on its return
// computes only what the cache has lost.
func TestAFullCachePreemptsTheYoungest(t *testing.T) {
	e := New(Limits{MaxSeqs: 4, MaxBatchedTokens: 100, KVCacheTokens: 4 * BlockSize}, Cost{})
	e.Submit([]Request{
		{Prompt: words(32), MaxTokens: 3, CacheSalt: "oldest"},
		{Prompt: words(30), MaxTokens: 2, CacheSalt: "youngest"},
		{Prompt: words(5), MaxTokens: 1, CacheSalt: "queued"},
	}, NoPause)
	for i, want := range [][]int{{32, 30}, {1}, {1}, {31 - BlockSize, 5}, nil} {
		if got := step(e); !slices.Equal(got, want) {
			t.Errorf("step %d computed %v, want %v", i, got, want)
		}
	}
	if got := e.Stats().Preemptions; got != 1 {
		t.Errorf("%d preemptions, want 1", got)
	}
}
