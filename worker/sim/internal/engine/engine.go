// Package engine is one simulated engine core: a continuous-batching
// scheduler over a block KV cache, paced by a cost model.
package engine

import (
	"context"
	"sync"
	"time"
)

// Limits size an engine. The first three are positive.
type Limits struct {
	MaxSeqs          int // running at once
	MaxBatchedTokens int // computed in one step
	KVCacheTokens    int
	Drafts           int // speculative tokens per step
	LoRAs            int // adapters in one step
	// Rest is how many steps a sequence takes part in without a token, after its first, third, fifth and so on.
	Rest int
	// Lease is how long the blocks of a Request with Keep are kept.
	Lease time.Duration
}

// maxCatchUp is how much lateness later steps make up for. Timers overshoot,
// and without this short steps would run slower than their cost says.
const maxCatchUp = 5 * time.Millisecond

// Engine runs jobs. Its methods may be called from any goroutine.
type Engine struct {
	cost    Cost
	changed chan struct{}

	mu    sync.Mutex // guards sched, and the jobs and sequences in it
	sched *scheduler
}

// New returns an engine that makes progress while Run does.
func New(limits Limits, cost Cost) *Engine {
	return &Engine{cost: cost, changed: make(chan struct{}, 1), sched: newScheduler(limits)}
}

// Submit queues a sequence for each request. Each stands still after pauseAt
// tokens until the job is resumed. The caller must read the job to its end or
// abort it.
func (e *Engine) Submit(requests []Request, pauseAt int) *Job {
	job := &Job{engine: e, ready: make(chan struct{}, 1), pauseAt: pauseAt}
	now := time.Now()
	for i, req := range requests {
		job.seqs = append(job.seqs, newSequence(req, job, i, now))
	}
	e.change(func(s *scheduler) { s.waiting = append(s.waiting, job.seqs...) })
	return job
}

// Freeze stops or restarts all generation. A frozen engine still admits.
func (e *Engine) Freeze(frozen bool) {
	e.change(func(s *scheduler) { s.frozen = frozen })
}

// Stats returns the engine's gauges and counters.
func (e *Engine) Stats() Stats {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.sched.stats()
}

// Run steps the engine until ctx ends.
func (e *Engine) Run(ctx context.Context) {
	timer := time.NewTimer(0)
	defer timer.Stop()
	var batch []work
	var late time.Duration
	var steps uint64
	var firstStep time.Time
	for ctx.Err() == nil {
		e.mu.Lock()
		now := time.Now()
		e.sched.complete(batch, now)
		clear(batch)
		nextExpiry := e.sched.expire(now)
		batch = e.sched.plan(batch[:0], now)
		seconds := e.cost.of(batch)
		e.mu.Unlock()

		switch {
		case len(batch) == 0:
			late = 0
			if timer.Stop(); !nextExpiry.IsZero() {
				timer.Reset(nextExpiry.Sub(now))
			}
			select {
			case <-timer.C:
			case <-e.changed:
			case <-ctx.Done():
			}
		case seconds > 0:
			if steps++; steps == 1 {
				firstStep = now
			}
			seconds *= e.cost.Noise.factor(steps, now.Sub(firstStep))
			end := now.Add(time.Duration(seconds*float64(time.Second)) - late)
			timer.Reset(time.Until(end))
			select {
			case <-timer.C:
			case <-ctx.Done():
			}
			late = min(time.Since(end), maxCatchUp)
		}
	}
}

func (e *Engine) change(edit func(*scheduler)) {
	e.mu.Lock()
	defer e.mu.Unlock()
	edit(e.sched)
	e.wake()
}

func (e *Engine) wake() { signal(e.changed) }
