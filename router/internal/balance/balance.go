// Package balance chooses a worker for a request and keeps the books on what
// this router has sent where.
package balance

import (
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"flotilla/protocol"
)

const (
	// assumedPrefillRate, in tokens a second, stands until a worker's own is known.
	assumedPrefillRate = 5000
	// rateMemory is the weight that older prefills keep at each new one.
	rateMemory = 0.9
)

// Balancer picks and books in one step, so that a burst spreads out instead of
// all seeing the same idle worker.
type Balancer struct {
	// mu guards these fields and every Account and Lease.
	mu     sync.Mutex
	random *rand.Rand
	// Scratch for Book: the options, and the candidate behind each.
	options []option
	behind  []int
}

// New returns a balancer that breaks ties with random.
func New(random *rand.Rand) *Balancer { return &Balancer{random: random} }

// Account is the load of one worker. It outlives changes of the fleet's view.
type Account struct {
	balancer *Balancer
	requests int           // ours, in flight
	booked   Load          // ours
	reported protocol.Load // everyone else's
	trust    trust
	// Decaying sums over recent prefills.
	prefillTokens, prefillSeconds float64
}

// NewAccount returns the account of an idle worker.
func (b *Balancer) NewAccount() *Account { return &Account{balancer: b} }

// Report records what the worker says of the load that others cause.
func (a *Account) Report(load protocol.Load) {
	a.balancer.mu.Lock()
	defer a.balancer.mu.Unlock()
	a.reported = load
}

// Forgive forgets the worker's failures, once it has recovered from their cause.
func (a *Account) Forgive() {
	a.balancer.mu.Lock()
	defer a.balancer.mu.Unlock()
	a.trust = trust{}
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
	return Statement{Requests: a.requests, Total: a.total(), Engine: a.reported.Engine, Resting: a.trust.resting(time.Now())}
}

func (a *Account) total() Load {
	return Load{QueuedTokens: a.booked.QueuedTokens + a.reported.QueuedTokens, Sequences: a.booked.Sequences + a.reported.Requests}
}

func (a *Account) option(demand Demand) option {
	o := option{load: a.total(), uncached: demand.PromptTokens}
	if demand.Family != nil {
		// The prompt is computed here anyway, and waiting for that is no worse than
		// computing it elsewhere.
		if first := demand.Family.first[a]; first != nil {
			o.uncached = 0
			o.load.QueuedTokens -= first.queued
		}
	}
	return o
}

func (a *Account) predictPrefill(tokens int) time.Duration {
	secondsPerToken := 1.0 / assumedPrefillRate
	if a.prefillTokens > 0 {
		secondsPerToken = a.prefillSeconds / a.prefillTokens
	}
	return max(time.Duration(float64(tokens)*secondsPerToken*float64(time.Second)), time.Millisecond)
}

// Demand is what a request asks of a worker.
type Demand struct {
	Sequences    int
	PromptTokens int
	// Streamed says that the first token will be seen.
	Streamed bool
	// Family is shared by the samples of one prompt, or nil.
	Family *Family
}

// Family remembers where the samples of one prompt have gone. They stay together
// unless spreading is cheaper than computing the prompt again.
type Family struct {
	// first has the lease of the first sample on each worker. Balancer.mu guards it.
	first map[*Account]*Lease
}

// Lease is a request's booking on a worker.
type Lease struct {
	// Work is the booking in the worker's terms.
	Work protocol.Work

	account *Account
	queued  int
	timer   *time.Timer
}

// Book chooses among the candidates, of which there is at least one, and books
// the request there. The lease must be released exactly once. It is nil if no
// candidate has room.
func (b *Balancer) Book(candidates []*Account, demand Demand) (chosen int, lease *Lease) {
	b.mu.Lock()
	defer b.mu.Unlock()
	now := time.Now()
	allResting := !slices.ContainsFunc(candidates, func(a *Account) bool { return !a.trust.resting(now) })
	b.options, b.behind = b.options[:0], b.behind[:0]
	for i, account := range candidates {
		if allResting || !account.trust.resting(now) {
			b.options, b.behind = append(b.options, account.option(demand)), append(b.behind, i)
		}
	}
	best := cheapest(b.options, b.random.IntN)
	chosen, demand.PromptTokens = b.behind[best], b.options[best].uncached

	account := candidates[chosen]
	account.trust.noteSent(now)
	account.requests++
	account.booked.Sequences += demand.Sequences
	account.booked.QueuedTokens += demand.PromptTokens
	lease = &Lease{account: account, queued: demand.PromptTokens}
	if family := demand.Family; family != nil && family.first[account] == nil {
		if family.first == nil {
			family.first = map[*Account]*Lease{}
		}
		family.first[account] = lease
	}
	lease.Work = protocol.Work{Sequences: demand.Sequences, PromptTokens: demand.PromptTokens}
	if !demand.Streamed {
		lease.Work.Prefill = account.predictPrefill(account.total().QueuedTokens)
		lease.timer = time.AfterFunc(lease.Work.Prefill, lease.Prefilled)
	}
	return chosen, lease
}

// Prefilled takes the request's prompt out of the worker's queue.
func (l *Lease) Prefilled() {
	l.account.balancer.mu.Lock()
	defer l.account.balancer.mu.Unlock()
	l.account.booked.QueuedTokens -= l.queued
	l.queued = 0
}

// Release ends the booking, and learns from the call's end, which is nil if the
// client left.
func (l *Lease) Release(end *protocol.End) {
	if l.timer != nil {
		l.timer.Stop()
	}
	a := l.account
	a.balancer.mu.Lock()
	defer a.balancer.mu.Unlock()
	a.requests--
	a.booked.Sequences -= l.Work.Sequences
	a.booked.QueuedTokens -= l.queued
	l.queued = 0
	if end == nil {
		return
	}
	a.trust.noteOutcome(end.Outcome, time.Now())
	if end.Report != nil && end.Report.Timing.Prefill != nil {
		a.prefillTokens = a.prefillTokens*rateMemory + float64(l.Work.PromptTokens)
		a.prefillSeconds = a.prefillSeconds*rateMemory + end.Report.Timing.Prefill.Seconds()
	}
}
