package balance

import (
	"time"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/prefix"
)

// fullPause is how long a worker that sent a request back is taken as full, unless
// it reports sooner.
const fullPause = 50 * time.Millisecond

// Lease is a request's booking on a worker.
type Lease struct {
	// Work is the booking in the worker's terms.
	Work protocol.Work

	account *Account
	demand  Demand
	queued  int
	timer   *time.Timer

	// What the request found at the worker.
	index *prefix.Index
	held  prefix.Match
	ahead int // queued tokens
	// Readings at the booking and, unless it is zero, at the end of the prefill.
	booked, prefilled meter
	released          bool
}

func (a *Account) book(demand Demand, r request, o option, now time.Time) *Lease {
	a.meter.advance(a.total(), now, 0)
	l := &Lease{account: a, demand: demand, queued: r.prompt - o.cached, index: a.index, ahead: o.QueuedTokens, booked: a.meter}
	l.Work = protocol.Work{Sequences: demand.Sequences, PromptTokens: l.queued, ContextTokens: r.prompt}
	a.trust.noteSent(now)
	a.requests++
	a.booked.Sequences += demand.Sequences
	a.booked.QueuedTokens += l.queued
	a.booked.ContextTokens += r.prompt

	// The rest of a burst must see the prompt here already. Nothing is evicted for
	// it yet, because the engine may refuse it.
	if blocks := demand.blocks(); len(blocks) > 0 {
		l.held = a.index.Match(blocks)
		a.index.Use(blocks, float64(r.prompt)/float64(demand.Prompt.Bytes), 0)
	}
	if family := demand.Family; family != nil && family.first[a] == nil {
		if family.first == nil {
			family.first = map[*Account]*Lease{}
		}
		family.first[a] = l
	}
	if !demand.Streamed {
		l.Work.Prefill = max(seconds(float64(l.ahead+l.queued)*o.speed.token), time.Millisecond)
		l.timer = time.AfterFunc(l.Work.Prefill, l.Prefilled)
	}
	return l
}

func seconds(s float64) time.Duration { return time.Duration(s * float64(time.Second)) }

// Prefilled takes the request's prompt out of the worker's queue.
func (l *Lease) Prefilled() {
	a := l.account
	a.balancer.mu.Lock()
	defer a.balancer.mu.Unlock()
	if l.released {
		return
	}
	a.meter.advance(a.total(), time.Now(), l.queued)
	a.booked.QueuedTokens -= l.queued
	l.queued, l.prefilled = 0, a.meter
	a.index.Trim()
}

// Release ends the booking, and learns from the call's end, which is nil if the
// client left.
func (l *Lease) Release(end *protocol.End) {
	if l.timer != nil {
		l.timer.Stop()
	}
	a, now := l.account, time.Now()
	a.balancer.mu.Lock()
	defer a.balancer.mu.Unlock()
	a.meter.advance(a.total(), now, 0)
	a.requests--
	a.booked.Sequences -= l.Work.Sequences
	a.booked.QueuedTokens -= l.queued
	a.booked.ContextTokens -= l.Work.ContextTokens
	l.queued, l.released = 0, true

	if end != nil {
		a.trust.noteOutcome(end.Outcome, now)
	}
	switch {
	case end != nil && end.Outcome == protocol.OutcomeServed:
		l.learn(end, now)
	case end != nil && end.Outcome == protocol.OutcomeFull:
		a.fullUntil = now.Add(fullPause)
		l.withdraw()
	case l.prefilled.at.IsZero(), end != nil && !l.demand.Streamed:
		l.withdraw()
	}
	l.index.Trim()
	l.index = nil // a Family may keep the lease
}

// withdraw takes back the expectation that the worker computes the prompt.
func (l *Lease) withdraw() {
	l.index.Forget(l.demand.blocks()[l.held.Blocks:])
	if family := l.demand.Family; family != nil && family.first[l.account] == l {
		delete(family.first, l.account)
	}
}
