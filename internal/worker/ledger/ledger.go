// Package ledger counts a worker's load by the router that caused it. Every
// router's requests pass through the worker, so the counts are exact.
package ledger

import (
	"errors"
	"sync"
	"time"

	"flotilla/internal/protocol"
	"flotilla/internal/worker/notify"
)

// foreignTokens stands for the prompt of a request that did not pass through the worker.
const foreignTokens = 1000

// The reasons why a request is not admitted.
var (
	ErrClosed = errors.New("the ledger is closed")
	ErrFull   = errors.New("the engine's queue is long enough")
)

type counts struct {
	sequences     int
	queuedTokens  int
	contextTokens int
	streaming     int // sequences whose first token has come
	unseen        int // sequences that are not streamed
}

func (c counts) plus(other counts, times int) counts {
	return counts{
		c.sequences + times*other.sequences, c.queuedTokens + times*other.queuedTokens, c.contextTokens + times*other.contextTokens,
		c.streaming + times*other.streaming, c.unseen + times*other.unseen,
	}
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

	slots int
	// begun and pace count the sequences that are known to have begun since the
	// last reading, and in the interval before it.
	begun, pace int
	// silent is the streamed sequences without a token at the last reading, and
	// overdue says that more were so at the one before than have begun since.
	silent  int
	overdue bool
	told    int // the limit at which the watchers were last raised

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

// Admit books a request, or returns ErrClosed or ErrFull.
func (l *Ledger) Admit(router string, work protocol.Work) (*Entry, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		return nil, ErrClosed
	}
	// A call without a prompt, such as a cancellation, takes no place in the engine's queue.
	if limit := l.limit(); work.ContextTokens > 0 && l.total.sequences+l.foreign >= limit+tolerance(limit) {
		return nil, ErrFull
	}
	entry := &Entry{ledger: l, router: router}
	booked := counts{sequences: max(work.Sequences, 1), queuedTokens: work.PromptTokens, contextTokens: work.ContextTokens}
	if work.Prefill > 0 {
		booked.unseen = booked.sequences
		entry.timer = time.AfterFunc(work.Prefill, entry.Prefilled)
	}
	entry.rebook(booked)
	return entry, nil
}

func (l *Ledger) limit() int {
	// Without a gauge, nothing shows that a call which is not streamed is waiting.
	known := evidence{slots: l.slots, running: l.total.streaming + l.total.unseen, queues: l.overdue, pace: l.pace}
	if l.engine != nil {
		known.running, known.queues = max(l.total.streaming, l.engine.Running), l.engine.Waiting > 0
	}
	return known.limit()
}

// SetSlots records the most sequences that the engine runs, or 0 if it does not say.
func (l *Ledger) SetSlots(slots int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.slots = slots
}

// Prefilled takes the request's prompt out of the queue.
func (e *Entry) Prefilled() {
	e.ledger.mu.Lock()
	defer e.ledger.mu.Unlock()
	now := e.booked
	now.queuedTokens, now.streaming = 0, now.sequences-now.unseen
	e.ledger.begun += now.streaming - e.booked.streaming
	e.rebook(now)
}

// Release takes the request out of the ledger.
func (e *Entry) Release() {
	if e.timer != nil {
		e.timer.Stop()
	}
	e.ledger.mu.Lock()
	defer e.ledger.mu.Unlock()
	e.ledger.begun += e.booked.unseen
	e.rebook(counts{})
}

func (e *Entry) rebook(now counts) {
	if now == e.booked {
		return
	}
	l := e.ledger
	change := now.plus(e.booked, -1)
	l.total = l.total.plus(change, 1)
	if l.byRouter[e.router] = l.byRouter[e.router].plus(change, 1); l.byRouter[e.router] == (counts{}) {
		delete(l.byRouter, e.router)
	}
	e.booked = now
	l.peak = max(l.peak, l.total.sequences)
	limit := l.limit()
	for signal, router := range l.watchers {
		if router != e.router || limit != l.told {
			signal.Raise()
		}
	}
	l.told = limit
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
	silent := l.total.sequences - l.total.streaming - l.total.unseen
	l.overdue, l.silent = silent > 0 && l.silent > l.begun, silent
	l.pace, l.begun = l.begun, 0
	l.told = l.limit()
	for signal := range l.watchers {
		signal.Raise()
	}
}

// LoadFor returns the load that others than this router cause.
func (l *Ledger) LoadFor(router string) protocol.Load {
	l.mu.Lock()
	defer l.mu.Unlock()
	others := l.total.plus(l.byRouter[router], -1)
	if l.engine != nil {
		others.queuedTokens += min(l.foreign, l.engine.Waiting) * foreignTokens
	}
	return protocol.Load{
		Requests: others.sequences + l.foreign, QueuedTokens: others.queuedTokens, ContextTokens: others.contextTokens + l.foreign*foreignTokens,
		Limit: l.limit(), Engine: l.engine,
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

// Watchers returns how many routers follow the ledger.
func (l *Ledger) Watchers() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.watchers)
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
