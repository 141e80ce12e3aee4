package balance

import (
	"time"

	"github.com/cespare/xxhash/v2"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/prefix"
)

// Load is what a worker has in hand.
type Load struct {
	// QueuedTokens is Q: the uncached prompt tokens that await their prefill.
	QueuedTokens int
	// Sequences is B: the sequences in flight.
	Sequences int
	// ContextTokens is K: their prompt tokens, cached or not.
	ContextTokens int
}

// Account is what a router knows of one worker. It outlives changes of the fleet's view.
type Account struct {
	balancer *Balancer
	id       uint64
	name     uint64 // a hash, which is the same on every router
	lastPick uint64

	// seat is its number in the roster. While it has one, norms is that of a pool that it is in,
	// and alarm is when the roster is to look at it again.
	seat  int
	norms *norms
	alarm time.Time

	requests  int           // ours, in flight
	booked    Load          // ours
	reported  protocol.Load // everyone else's
	fullUntil time.Time     // it has sent a request back
	trust     trust
	meter     meter
	intake    intake

	index   *prefix.Index
	recall  recall
	fit     fit
	density ratio // tokens for each byte of text
	output  ratio // tokens for each answer
}

const noSeat = -1

// NewAccount returns the account of an idle worker.
func (b *Balancer) NewAccount(name string) *Account {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.accounts++
	return &Account{balancer: b, id: b.accounts, seat: noSeat, name: xxhash.Sum64String(name), index: prefix.NewIndex(0)}
}

// Report records what the worker says of the load that others cause.
func (a *Account) Report(load protocol.Load) {
	a.balancer.mu.Lock()
	defer a.balancer.mu.Unlock()
	now := a.balancer.Now()
	a.meter.advance(a.total(), now, max(a.reported.QueuedTokens-load.QueuedTokens, 0))
	a.reported, a.fullUntil = load, time.Time{}
	a.post(now)
}

// Learn records what the worker says of its cache.
func (a *Account) Learn(cache protocol.Cache) {
	var snapshot *prefix.Index
	if cache.Capacity > 0 {
		snapshot = prefix.Restore(cache.Capacity, cache.Entries)
	}
	a.balancer.mu.Lock()
	defer a.balancer.mu.Unlock()
	if snapshot != nil {
		a.replaceIndex(snapshot)
	} else {
		a.index.Apply(cache.Entries, 0)
	}
	a.index.Trim()
}

// Forgive forgets the worker's failures, once it has recovered from their cause.
func (a *Account) Forgive() {
	a.balancer.mu.Lock()
	defer a.balancer.mu.Unlock()
	a.trust = trust{}
	a.post(a.balancer.Now())
}

// HasRoom reports whether the worker could take another prompt.
func (a *Account) HasRoom() bool {
	a.balancer.mu.Lock()
	defer a.balancer.mu.Unlock()
	return !a.full(a.balancer.Now())
}

// Statement is an account at one moment.
type Statement struct {
	Requests int  // in flight from this router
	Total    Load // from all routers
	Engine   *protocol.EngineLoad
	// Resting says that others are preferred, because its last calls failed.
	Resting bool
}

// Statement reads the account.
func (a *Account) Statement() Statement {
	a.balancer.mu.Lock()
	defer a.balancer.mu.Unlock()
	return Statement{Requests: a.requests, Total: a.total(), Engine: a.reported.Engine, Resting: a.trust.resting(a.balancer.Now())}
}

func (a *Account) total() Load {
	return Load{
		QueuedTokens:  a.booked.QueuedTokens + a.reported.QueuedTokens,
		Sequences:     a.booked.Sequences + a.reported.Requests,
		ContextTokens: a.booked.ContextTokens + a.reported.ContextTokens,
	}
}

func (a *Account) full(now time.Time) bool {
	return a.reported.Limit > 0 && a.total().Sequences >= a.reported.Limit || now.Before(a.fullUntil)
}

// progress estimates the queued tokens that the engine has computed already. Only
// a first token proves it, so some of the queue always remains.
func (a *Account) progress(s speed, now time.Time) int {
	const most = 0.75
	queued := a.total().QueuedTokens
	if queued == 0 {
		return 0
	}
	return int(min(now.Sub(a.meter.queueMoved).Seconds()/s.token, most*float64(queued)))
}

// meter adds up what a worker has been doing. The difference of two readings is
// what a request shared the engine with.
type meter struct {
	at             time.Time
	prefilled      int
	contextSeconds float64
	// queueMoved is when a prefill last ended, or the queue was last empty.
	queueMoved time.Time
}

// advance is called before each change of the load.
func (m *meter) advance(load Load, now time.Time, prefilled int) {
	if !m.at.IsZero() {
		m.contextSeconds += float64(max(load.ContextTokens-load.QueuedTokens, 0)) * now.Sub(m.at).Seconds()
	}
	if m.at, m.prefilled = now, m.prefilled+prefilled; prefilled > 0 || load.QueuedTokens == 0 {
		m.queueMoved = now
	}
}

// contextSince returns the mean context since an earlier reading.
func (m *meter) contextSince(earlier meter) float64 {
	return (m.contextSeconds - earlier.contextSeconds) / max(m.at.Sub(earlier.at), 1).Seconds()
}

// intakeMemory is how long a prefill counts as recent, in the times of a mean answer
// on an idle engine. A loaded engine takes about three of those.
const intakeMemory = 10

// intake is a fading sum of the tokens that a worker has prefilled.
type intake struct {
	tokens float64
	// The meter's count at the last update, and when that was.
	prefilled int
	at        time.Time
}

// update returns the sum. At a steady rate it is the tokens of memory seconds, however
// often it is updated. An idle worker starts afresh: its past says nothing of what it
// will be sent, and would only spread a burst unevenly.
func (in *intake) update(m meter, load Load, memory float64, now time.Time) float64 {
	in.tokens = (in.tokens + float64(m.prefilled-in.prefilled)) * memory / (memory + now.Sub(in.at).Seconds())
	if load.Sequences == 0 {
		in.tokens = 0
	}
	in.prefilled, in.at = m.prefilled, now
	return in.tokens
}
