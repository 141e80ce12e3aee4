// Package queue holds requests in the router until a worker can take them.
//
// Tenants take turns by the work that they have been given, so one's flood does
// not hold up another's trickle. Within and across tenants a lower priority value
// goes first, and waiting improves it, so that nothing waits for ever.
package queue

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"
)

const (
	// agingStep is the wait that is worth one level of priority.
	agingStep = 5 * time.Second
	// maxPriority bounds a priority either way, so that aging outweighs any.
	maxPriority = 10
	// retryInterval is how often waiters are tried although nothing has changed.
	retryInterval = 100 * time.Millisecond
)

// The ways in which a wait fails, beside its context.
var (
	ErrFull    = errors.New("the queue is full")
	ErrTimeout = errors.New("the wait is over")
)

// Limits bound the queue.
type Limits struct {
	Requests int
	Bytes    int64
	Wait     time.Duration
}

// Ticket describes a request that wants a worker.
type Ticket struct {
	// Line names the requests that compete for the same workers: their model.
	Line     string
	Tenant   string
	Priority int // lower goes first, as in vLLM
	Cost     int // tokens of work, by which tenants take turns
	Bytes    int
	// Since is when the wait began, which may be before an earlier ticket's.
	Since time.Time
	// Admitted marks a part of a request that is already being served. It is never
	// turned away for lack of room.
	Admitted bool
	// Repeated marks work that has had its turn, and so goes to the front.
	Repeated bool
	// Claim tries to get the request a worker. It runs under the queue's lock.
	Claim func() Claim
}

// Claim is the result of trying to get a worker.
type Claim int

// The results of a claim.
const (
	// Settled ends the wait, with a worker or because there will be none.
	Settled Claim = iota
	// NotForMe means that only this request has to wait.
	NotForMe
	// LineFull means that every request of the line has to wait.
	LineFull
)

type waiter struct {
	Ticket
	turn  int        // the tenant's virtual time at which it is due
	ended chan error // gets one value, when the waiter is removed
}

// rank orders waiters before their turn does. Waiting only takes back a
// disadvantage: it never lifts a flood above a newcomer of the best priority present.
func (w *waiter) rank(now time.Time, best int) int {
	return max(best, w.Priority-int(now.Sub(w.Since)/agingStep))
}

// Queue is safe for concurrent use.
type Queue struct {
	limits Limits

	mu      sync.Mutex
	waiters []*waiter
	bytes   int64
	clock   int            // the turn of the last request that was served
	turns   map[string]int // the next turn of each tenant that is ahead of clock
	retry   *time.Timer    // runs while there are waiters
}

// New returns an empty queue.
func New(limits Limits) *Queue { return &Queue{limits: limits, turns: map[string]int{}} }

// Wait returns nil once the ticket's claim is settled, even if ctx has ended meanwhile.
func (q *Queue) Wait(ctx context.Context, ticket Ticket) error {
	w, err := q.enter(ticket)
	if w == nil {
		return err
	}
	timeout := time.NewTimer(q.TimeLeft(ticket.Since))
	defer timeout.Stop()
	select {
	case err := <-w.ended:
		return err
	case <-timeout.C:
		err = ErrTimeout
	case <-ctx.Done():
		err = ctx.Err()
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	q.remove(w, err)
	return <-w.ended
}

// TimeLeft returns how much longer a wait that began at since may last.
func (q *Queue) TimeLeft(since time.Time) time.Duration { return q.limits.Wait - time.Since(since) }

// enter returns nil if the ticket need not, or may not, wait.
func (q *Queue) enter(ticket Ticket) (*waiter, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	// The waiters have been offered whatever is free, so taking it overtakes nobody.
	if ticket.Claim() == Settled {
		return nil, nil
	}
	ticket.Priority = max(-maxPriority, min(ticket.Priority, maxPriority))
	w := &waiter{Ticket: ticket, turn: q.clock, ended: make(chan error, 1)}
	if !ticket.Repeated {
		w.turn = max(q.clock, q.turns[ticket.Tenant])
	}
	if !ticket.Admitted && !q.makeRoom(w) {
		return nil, ErrFull
	}
	if !ticket.Repeated {
		q.turns[ticket.Tenant] = w.turn + max(ticket.Cost, 1)
	}
	q.waiters, q.bytes = append(q.waiters, w), q.bytes+int64(ticket.Bytes)
	if q.retry == nil {
		q.retry = time.AfterFunc(retryInterval, q.Wake)
	}
	return w, nil
}

// makeRoom turns away the waiters that are furthest from their turn, if the
// newcomer is nearer. Otherwise a flood could keep every other tenant out.
func (q *Queue) makeRoom(newcomer *waiter) bool {
	if int64(newcomer.Bytes) > q.limits.Bytes {
		return false
	}
	for len(q.waiters) >= q.limits.Requests || q.bytes+int64(newcomer.Bytes) > q.limits.Bytes {
		last := newcomer
		for _, w := range q.waiters {
			if !w.Admitted && cmp.Or(cmp.Compare(w.Priority, last.Priority), cmp.Compare(w.turn, last.turn)) > 0 {
				last = w
			}
		}
		if last == newcomer {
			return false
		}
		q.remove(last, ErrFull)
	}
	return true
}

// remove ends a wait, unless it has ended.
func (q *Queue) remove(w *waiter, err error) {
	at := slices.Index(q.waiters, w)
	if at < 0 {
		return
	}
	q.waiters, q.bytes = slices.Delete(q.waiters, at, at+1), q.bytes-int64(w.Bytes)
	w.ended <- err
	if len(q.waiters) == 0 {
		q.retry.Stop()
		q.retry = nil
		clear(q.turns)
	}
}

// Wake offers the waiters whatever has become free.
func (q *Queue) Wake() { q.Release(func() {}) }

// Release applies a change that may free a worker, and offers what it frees to the
// waiters before any newcomer can take it.
func (q *Queue) Release(change func()) {
	q.mu.Lock()
	defer q.mu.Unlock()
	change()
	if len(q.waiters) == 0 {
		return
	}
	q.retry.Reset(retryInterval)
	now := time.Now()
	best := slices.MinFunc(q.waiters, func(a, b *waiter) int { return cmp.Compare(a.Priority, b.Priority) }).Priority
	slices.SortStableFunc(q.waiters, func(a, b *waiter) int {
		return cmp.Or(cmp.Compare(a.rank(now, best), b.rank(now, best)), cmp.Compare(a.turn, b.turn))
	})
	var full []string
	for _, w := range slices.Clone(q.waiters) {
		if slices.Contains(full, w.Line) {
			continue
		}
		switch w.Claim() {
		case Settled:
			q.clock = max(q.clock, w.turn)
			q.remove(w, nil)
		case LineFull:
			full = append(full, w.Line)
		case NotForMe:
		}
	}
	maps.DeleteFunc(q.turns, func(_ string, turn int) bool { return turn <= q.clock })
}

// Waiting returns the number of waiters in each line.
func (q *Queue) Waiting() map[string]int {
	q.mu.Lock()
	defer q.mu.Unlock()
	lines := map[string]int{}
	for _, w := range q.waiters {
		lines[w.Line]++
	}
	return lines
}
