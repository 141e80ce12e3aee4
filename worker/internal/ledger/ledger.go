// Package ledger counts a worker's load by the router that caused it. Every
// router's requests pass through the worker, so the counts are exact.
package ledger

import (
	"sync"
	"time"

	"flotilla/protocol"
	"flotilla/worker/internal/notify"
)

type counts struct {
	sequences    int
	queuedTokens int
}

// Ledger is safe for concurrent use.
type Ledger struct {
	mu       sync.Mutex
	total    counts
	byRouter map[string]counts
	watchers map[notify.Signal]string // to the router that each reports to

	engine *protocol.EngineLoad
	// peak and lastPeak are the most sequences in flight since the last reading
	// of the engine's load, and in the interval before it.
	peak, lastPeak int
	foreign        int // sequences that reached the engine by another way

	closed bool
	empty  chan struct{}
}

// New returns an empty ledger.
func New() *Ledger {
	return &Ledger{byRouter: map[string]counts{}, watchers: map[notify.Signal]string{}, empty: make(chan struct{})}
}

// Entry is one request in the ledger.
type Entry struct {
	ledger *Ledger
	router string
	booked counts // guarded by ledger.mu
	timer  *time.Timer
}

// Admit books a request, or returns nil once the ledger is closed.
func (l *Ledger) Admit(router string, work protocol.Work) *Entry {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		return nil
	}
	entry := &Entry{ledger: l, router: router}
	entry.rebook(counts{sequences: max(work.Sequences, 1), queuedTokens: work.PromptTokens})
	if work.Prefill > 0 {
		entry.timer = time.AfterFunc(work.Prefill, entry.Prefilled)
	}
	return entry
}

// Prefilled takes the request's prompt out of the queue.
func (e *Entry) Prefilled() {
	e.ledger.mu.Lock()
	defer e.ledger.mu.Unlock()
	e.rebook(counts{sequences: e.booked.sequences})
}

// Release takes the request out of the ledger.
func (e *Entry) Release() {
	if e.timer != nil {
		e.timer.Stop()
	}
	e.ledger.mu.Lock()
	defer e.ledger.mu.Unlock()
	e.rebook(counts{})
}

func (e *Entry) rebook(now counts) {
	if now == e.booked {
		return
	}
	l := e.ledger
	move := func(c counts) counts {
		return counts{c.sequences + now.sequences - e.booked.sequences, c.queuedTokens + now.queuedTokens - e.booked.queuedTokens}
	}
	l.total = move(l.total)
	if l.byRouter[e.router] = move(l.byRouter[e.router]); l.byRouter[e.router] == (counts{}) {
		delete(l.byRouter, e.router)
	}
	e.booked = now
	l.peak = max(l.peak, l.total.sequences)
	for signal, router := range l.watchers {
		if router != e.router {
			signal.Raise()
		}
	}
	if l.closed && l.total.sequences == 0 {
		close(l.empty)
	}
}

// SetEngineLoad records a reading of the engine's load, or nil for none. The
// engine's gauges lag, so only what exceeds our recent peak is taken as foreign.
func (l *Ledger) SetEngineLoad(load *protocol.EngineLoad) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.engine, l.foreign = load, 0
	if load != nil {
		l.foreign = max(0, load.Running+load.Waiting-max(l.peak, l.lastPeak))
	}
	l.lastPeak, l.peak = l.peak, l.total.sequences
	for signal := range l.watchers {
		signal.Raise()
	}
}

// LoadFor returns the load that others than this router cause.
func (l *Ledger) LoadFor(router string) protocol.Load {
	l.mu.Lock()
	defer l.mu.Unlock()
	own := l.byRouter[router]
	return protocol.Load{
		Requests:     l.total.sequences - own.sequences + l.foreign,
		QueuedTokens: l.total.queuedTokens - own.queuedTokens,
		Engine:       l.engine,
	}
}

// Watch raises signal whenever LoadFor(router) may have changed, until stop is called.
func (l *Ledger) Watch(router string, signal notify.Signal) (stop func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.watchers[signal] = router
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.watchers, signal)
	}
}

// Close admits no more. The channel is closed when the last request is released.
func (l *Ledger) Close() <-chan struct{} {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.closed && l.total.sequences == 0 {
		close(l.empty)
	}
	l.closed = true
	return l.empty
}
