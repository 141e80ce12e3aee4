package balance

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"flotilla/internal/metrics"
	"flotilla/internal/protocol"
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
	// then is set on a prefill for another worker, and hands the prompt over.
	then func()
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

// traffic draws the next call. answered has the blocks of the calls that have ended, for it to take from.
type traffic func(random *rand.Rand, answered *[][]uint64) *modelCall

// model is a fleet under some traffic, in virtual time.
type model struct {
	policy          Policy
	speeds          []speed
	poolOf          func(*Balancer, []*Account) *Pool
	traffic         traffic
	perWorkerSecond float64
	lasts           time.Duration
	// tokenTransfer is the seconds to move a token's cache, where the pool has pairings.
	tokenTransfer float64
}

// times are those of a run's calls, in seconds and in order of size.
type times []float64

func (t times) mean() (sum float64) {
	for _, each := range t {
		sum += each
	}
	return sum / float64(len(t))
}

func (t times) p99() float64 { return t[len(t)*99/100] }

// run returns the times to the first token and to the end.
func (m model) run(seed uint64) (firstToken, whole times) {
	const tick = 5 * time.Millisecond
	b, accounts := newFleet(m.policy, len(m.speeds))
	random, now := rand.New(rand.NewPCG(seed, 0)), time.Unix(1, 0)
	b.Now = func() time.Time { return now }
	pool, engines := m.poolOf(b, accounts), make([]modelEngine, len(m.speeds))
	for i := range engines {
		engines[i] = modelEngine{speed: m.speeds[i], cache: prefix.NewIndex(0)}
	}
	var answered [][]uint64
	begin := func(e *modelEngine, c *modelCall) {
		e.cache.Use(c.blocks, 0.25, 0)
		if e.cache.Trim(); len(e.calls) == 0 {
			e.stepEnds = now
		}
		e.calls = append(e.calls, c)
	}
	var transfers []func() (arrived bool)
	handOver := func(to *modelEngine, c *modelCall) {
		took := seconds(m.tokenTransfer * float64(c.promptLeft))
		due := now.Add(took)
		transfers = append(transfers, func() bool {
			if now.After(due) {
				c.promptLeft = 1
				c.booking.Settle(protocol.Settlement{Outcome: protocol.TransferDone, Took: &took})
				begin(to, c)
			}
			return now.After(due)
		})
	}
	ended := func(c *modelCall) {
		c.booking.Release(served(metrics.Usage{Prompt: c.prompt, Completion: c.output, Cached: &c.cached},
			metrics.Timing{Source: metrics.SourceWorker, Prefill: new(c.firstTokenTime.Sub(c.arrived)), Decode: new(now.Sub(c.firstTokenTime))}))
		if c.then != nil {
			c.then()
			return
		}
		answered = append(answered, c.blocks)
		firstToken, whole = append(firstToken, c.firstTokenTime.Sub(c.arrived).Seconds()), append(whole, now.Sub(c.arrived).Seconds())
	}
	for last, next, busy := now.Add(m.lasts), now, true; now.Before(last) || busy; {
		for now, busy = now.Add(tick), false; next.Before(now) && next.Before(last); {
			next = next.Add(seconds(random.ExpFloat64() / m.perWorkerSecond / float64(len(engines))))
			c := m.traffic(random, &answered)
			chosen, booking := b.Book(pool, Demand{Sequences: 1, Prompt: &prefix.Chain{Blocks: c.blocks, Bytes: 4 * c.prompt}, Generates: true, Streamed: true}, 0)
			e := &engines[chosen]
			c.booking, c.cached, c.arrived = booking, prefix.Span(e.cache.Match(c.blocks).Blocks)/4, now
			c.promptLeft, c.outputLeft = c.prompt-c.cached, c.output
			if booking.Prefiller == nil {
				begin(e, c)
				continue
			}
			leg, prefiller := *c, &engines[booking.PrefillerAt]
			leg.booking, leg.cached, leg.then = booking.Prefiller, prefix.Span(prefiller.cache.Match(c.blocks).Blocks)/4, func() { handOver(e, c) }
			leg.promptLeft, leg.output, leg.outputLeft = leg.prompt-leg.cached, 1, 1
			begin(prefiller, &leg)
		}
		transfers = slices.DeleteFunc(transfers, func(arrived func() bool) bool { return arrived() })
		for i := range engines {
			for e := &engines[i]; len(e.calls) > 0 && !e.stepEnds.After(now); {
				e.step(ended)
			}
			busy = busy || len(engines[i].calls)+len(transfers) > 0
		}
	}
	slices.Sort(firstToken)
	slices.Sort(whole)
	return firstToken, whole
}

// chats have several turns. They start from 40 system prompts, of which some are popular.
func chats(random *rand.Rand, answered *[][]uint64) *modelCall {
	var blocks []uint64
	if all, i := *answered, random.IntN(len(*answered)+1); random.IntN(2) == 0 && i < len(all) {
		blocks, all[i] = all[i], all[len(all)-1]
		*answered = all[:len(all)-1]
	} else {
		system := random.Uint64N(1 + random.Uint64N(40))
		for i := range 16 + system {
			blocks = append(blocks, system<<32|i)
		}
	}
	for range 1 + random.IntN(1<<(1+random.IntN(6))) {
		blocks = append(blocks, random.Uint64())
	}
	return &modelCall{blocks: blocks, prompt: prefix.Span(len(blocks)) / 4, output: 20 + random.IntN(300)}
}

// shortPrompts share nothing. One in eight is a document with a short answer.
func shortPrompts(random *rand.Rand, _ *[][]uint64) *modelCall {
	kind := [...][2]float64{{400, 90}, {400, 90}, {400, 90}, {400, 90}, {1100, 400}, {1100, 400}, {1100, 400}, {4000, 60}}[random.IntN(8)]
	spread := func(median float64) int { return int(median * math.Exp(0.3*random.NormFloat64())) }
	return &modelCall{prompt: spread(kind[0]), output: spread(kind[1])}
}

// Where prompts share nothing, the other routers' rule is least_load.
func TestSortingPromptsByLengthDoesNotCostTheTail(t *testing.T) {
	m := model{policy: Auto, speeds: slices.Repeat([]speed{gpu}, 8), poolOf: (*Balancer).NewPool, traffic: shortPrompts, perWorkerSecond: 8, lasts: time.Minute}
	firstToken, whole := m.run(1)
	m.policy = LeastLoad
	theirFirstToken, theirWhole := m.run(1)
	if whole.mean() > 0.97*theirWhole.mean() || firstToken.p99() > theirFirstToken.p99() {
		t.Errorf("mean %.3f s and p99 first token %.3f s, against %.3f and %.3f", whole.mean(), firstToken.p99(), theirWhole.mean(), theirFirstToken.p99())
	}
}

// modelTimes sends chats to engines of two speeds, and returns the mean times to the first token and to the end.
func modelTimes(seed uint64, workers int, poolOf func(*Balancer, []*Account) *Pool) (firstToken, whole float64) {
	speeds := slices.Repeat([]speed{gpu, gpu, gpu, gpu.slower(2)}, workers/4)
	firstTokens, wholes := model{policy: Auto, speeds: speeds, poolOf: poolOf, traffic: chats, perWorkerSecond: 2.5, lasts: 30 * time.Second}.run(seed)
	return firstTokens.mean(), wholes.mean()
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
