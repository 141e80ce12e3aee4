package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"flotilla/cmd/internal/bench/arena"
	"flotilla/cmd/internal/bench/report"
)

var errNotRun = errors.New("the run has not been made")

// runs makes the runs of a routing comparison, each only once. It is safe for concurrent use.
type runs struct {
	arena    arena.Arena
	suite    arena.Suite
	store    arena.Store
	slowdown float64
	// sending is held from a run's start to its last arrival. The wait for its last answers
	// needs little of the host, and passes while the next run starts and warms up.
	sending *semaphore.Weighted
}

func newRuns(a arena.Arena, suite arena.Suite, store arena.Store, parallel int, slowdown float64) *runs {
	return &runs{arena: a, suite: suite, store: store, slowdown: slowdown, sending: semaphore.NewWeighted(int64(parallel))}
}

// find ignores --slowdown, so that it does not make runs on the suite's own clock count as missing.
func (r *runs) find(entrant arena.Trial, load arena.Load) (arena.Record, error) {
	if record, ok := r.store.Load(r.suite.At(entrant, load)); ok {
		return record, nil
	}
	return arena.Record{}, errNotRun
}

func (r *runs) findOrMake(ctx context.Context, entrant arena.Trial, load arena.Load) (arena.Record, error) {
	if record, err := r.find(entrant, load); err == nil {
		return record, nil
	}
	if err := r.sending.Acquire(ctx, 1); err != nil {
		return arena.Record{}, err
	}
	release := sync.OnceFunc(func() { r.sending.Release(1) })
	defer release()

	t, start := r.suite.At(entrant, load), time.Now()
	t.Scenario.Scale.Speedup /= r.slowdown
	arrived := release
	if t.Mockers.Used() || t.Fleet.Link.Used() {
		arrived = nil // starting the next run would delay the last answers of mockers, and show in the gaps between tokens
	}
	result, err := r.arena.Run(ctx, t, arrived)
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return arena.Record{}, err
	}
	fmt.Fprintf(os.Stderr, "%s in %.0f s: %s\n", t, time.Since(start).Seconds(), report.Line(t.FullSize(result)))
	return r.store.Save(t, result)
}
