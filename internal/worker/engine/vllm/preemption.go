package vllm

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"flotilla/internal/worker/engine"
)

const (
	// preemptionCounter rises with the first token that a preempted request gets afterwards.
	preemptionCounter = "vllm:num_preemptions_total"
	// shortestPreemption is the least pause in a stream that is taken for a possible one.
	shortestPreemption = 100 * time.Millisecond
)

var errPreempted = errors.New("it may have preempted the answer, and gone on from blocks that were fetched too late")

// preemptions is the last reading of an engine's preemptionCounter.
type preemptions struct {
	count atomic.Int64

	reading sync.Mutex // is held during a fresh one, and guards began
	began   time.Time
}

// preemptedSince reports whether the count is no longer this one. Callers that want a fresh reading at the same time share it.
func (v *adapter) preemptedSince(ctx context.Context, count int64, fresh bool) bool {
	p := &v.connector.preemptions
	if asked := time.Now(); fresh {
		p.reading.Lock()
		defer p.reading.Unlock()
		if p.began.Before(asked) {
			began := time.Now()
			if _, err := v.Load(ctx); err != nil {
				return true
			}
			p.began = began
		}
	}
	return p.count.Load() != count
}

// preemptible is a stream that has begun. It reads the prefix cache again if the engine preempts it, so
// once its epoch is doubted, it ends with an error on any sign of that. The router then resumes it.
type preemptible struct {
	engine.Call
	doubted          context.Context
	mayHaveRestarted func(fresh bool) bool
	last             time.Time // of the event before
}

func (p *preemptible) Next() (*engine.Event, error) {
	event, err := p.Call.Next()
	if err == nil && p.doubted.Err() != nil && p.mayHaveRestarted(time.Since(p.last) >= shortestPreemption) {
		return nil, errPreempted
	}
	p.last = time.Now()
	return event, err
}
