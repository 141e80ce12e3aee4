package balance

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"flotilla/internal/metrics"
	"flotilla/internal/protocol/prefix"
)

// modelEngine works in steps: each computes a chunk of the waiting prompts, and a token of every other sequence.
type modelEngine struct {
	speed    speed
	cache    *prefix.Index
	calls    []*modelCall
	stepEnds time.Time
}

type modelCall struct {
	booking                 *Booking
	blocks                  []uint64
	prompt, cached, output  int
	promptLeft, outputLeft  int
	arrived, firstTokenTime time.Time
}

func (e *modelEngine) step(ended func(*modelCall)) {
	now, chunk, work := e.stepEnds, 2048, sample{steps: 1}
	e.calls = slices.DeleteFunc(e.calls, func(c *modelCall) bool {
		if c.promptLeft > 0 {
			computed := min(c.promptLeft, chunk)
			c.promptLeft, chunk, work.tokens = c.promptLeft-computed, chunk-computed, work.tokens+float64(computed)
			return false
		}
		if c.firstTokenTime.IsZero() {
			c.firstTokenTime = now
			c.booking.Prefilled()
		}
		work.tokens, work.context = work.tokens+1, work.context+float64(c.prompt)
		if c.outputLeft--; c.outputLeft == 0 {
			ended(c)
		}
		return c.outputLeft == 0
	})
	e.stepEnds = now.Add(seconds(e.speed.predict(work)))
}

// modelTimes sends chats of several turns to engines of two speeds, and returns the mean times to the
// first token and to the end, in seconds. The chats start from 40 system prompts, of which some are popular.
func modelTimes(seed uint64, workers int, poolOf func(*Balancer, []*Account) *Pool) (firstToken, whole float64) {
	const tick, ticks, perWorkerSecond = 5 * time.Millisecond, 6000, 2.5
	b, accounts := newFleet(Auto, workers)
	random, now := rand.New(rand.NewPCG(seed, 0)), time.Unix(1, 0)
	b.Now = func() time.Time { return now }
	pool, engines := poolOf(b, accounts), make([]modelEngine, workers)
	for i := range engines {
		engines[i] = modelEngine{speed: gpu.slower(float64(1 + i%4/3)), cache: prefix.NewIndex(0)}
	}
	var answered [][]uint64
	var count, due float64
	ended := func(c *modelCall) {
		c.booking.Release(served(metrics.Usage{Prompt: c.prompt, Completion: c.output, Cached: &c.cached},
			metrics.Timing{Source: metrics.SourceWorker, Prefill: new(c.firstTokenTime.Sub(c.arrived)), Decode: new(now.Sub(c.firstTokenTime))}))
		answered = append(answered, c.blocks)
		count, firstToken, whole = count+1, firstToken+c.firstTokenTime.Sub(c.arrived).Seconds(), whole+now.Sub(c.arrived).Seconds()
	}
	for n, busy := 0, true; n < ticks || busy; n++ {
		now, busy = now.Add(tick), false
		for due += perWorkerSecond * float64(workers) * tick.Seconds(); due >= 1 && n < ticks; due-- {
			var blocks []uint64
			if i := random.IntN(len(answered) + 1); random.IntN(2) == 0 && i < len(answered) {
				blocks, answered[i] = answered[i], answered[len(answered)-1]
				answered = answered[:len(answered)-1]
			} else {
				system := random.Uint64N(1 + random.Uint64N(40))
				for i := range 16 + system {
					blocks = append(blocks, system<<32|i)
				}
			}
			for range 1 + random.IntN(1<<(1+random.IntN(6))) {
				blocks = append(blocks, random.Uint64())
			}
			c := &modelCall{blocks: blocks, prompt: prefix.Span(len(blocks)) / 4, output: 20 + random.IntN(300), arrived: now}
			chosen, booking := b.Book(pool, Demand{Sequences: 1, Prompt: &prefix.Chain{Blocks: blocks, Bytes: 4 * c.prompt}, Generates: true, Streamed: true}, 0)
			e := &engines[chosen]
			c.booking, c.cached = booking, prefix.Span(e.cache.Match(blocks).Blocks)/4
			c.promptLeft, c.outputLeft = c.prompt-c.cached, c.output
			e.cache.Use(blocks, 0.25, 0)
			if e.cache.Trim(); len(e.calls) == 0 {
				e.stepEnds = now
			}
			e.calls = append(e.calls, c)
		}
		for i := range engines {
			for e := &engines[i]; len(e.calls) > 0 && !e.stepEnds.After(now); {
				e.step(ended)
			}
			busy = busy || len(engines[i].calls) > 0
		}
	}
	return firstToken / count, whole / count
}

func scanOf(_ *Balancer, accounts []*Account) *Pool { return scanned(accounts) }

func TestAShortlistServesNearlyAsWellAsAScan(t *testing.T) {
	firstToken, whole := modelTimes(1, 100, (*Balancer).NewPool)
	scanFirstToken, scanWhole := modelTimes(1, 100, scanOf)
	if firstToken > 1.1*scanFirstToken || whole > 1.03*scanWhole {
		t.Errorf("first token %.3f s and end %.3f s, against %.3f and %.3f", firstToken, whole, scanFirstToken, scanWhole)
	}
}

// BenchmarkShortlistLoss gives the simulated times among 1,000 workers, as ratios to those with a scan. Each round has another seed.
func BenchmarkShortlistLoss(b *testing.B) {
	var firstToken, whole ratio
	for seed := uint64(1); b.Loop(); seed++ {
		listFirstToken, listWhole := modelTimes(seed, 1000, (*Balancer).NewPool)
		scanFirstToken, scanWhole := modelTimes(seed, 1000, scanOf)
		firstToken, whole = firstToken.plus(ratio{listFirstToken, scanFirstToken}), whole.plus(ratio{listWhole, scanWhole})
	}
	b.ReportMetric(firstToken.or(0), "first-token/scan")
	b.ReportMetric(whole.or(0), "end-to-end/scan")
}
