// Package balance chooses a worker for a request and keeps the books on what
// this router has sent where.
package balance

import (
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"flotilla/internal/protocol/prefix"
)

// Balancer picks and books in one step, so that a burst spreads out instead of
// all seeing the same idle worker.
type Balancer struct {
	policy Policy

	// mu guards these fields and every Account, Booking and Family.
	mu       sync.Mutex
	random   *rand.Rand
	accounts uint64 // counts those ever made
	picks    uint64
	sessions sessions
	// fleet is fitted to all workers' timings, and is what each one's own fit starts from.
	fleet fit
	// Scratch for Book: the options, and for each its candidate, that one's index and what it holds.
	options []option
	behind  []int
	indexes []*prefix.Index
	matches []prefix.Match
}

// New returns a balancer that breaks ties with random.
func New(policy Policy, random *rand.Rand) *Balancer {
	return &Balancer{policy: policy, random: random, fleet: fit{speed: assumedSpeed}}
}

// Demand is what a request asks of a worker.
type Demand struct {
	Sequences int
	// Prompt is nil for a call that gives the engine nothing to compute. Such a call
	// never waits for room.
	Prompt *prefix.Chain
	// Generates says that there is output, and that the prompt stays in the cache.
	Generates bool
	// MaxTokens bounds the output, unless it is 0.
	MaxTokens int
	// Streamed says that the first token will be seen.
	Streamed bool
	// Session is a hash of the client's name for the conversation, or 0.
	Session uint64
	// Family is shared by the samples of one prompt, or nil.
	Family *Family
}

// Tokens estimates the prompt's length before a worker is known.
func (d Demand) Tokens() int { return d.tokens(assumedTokensPerByte) }

func (d Demand) tokens(perByte float64) int {
	if d.Prompt == nil {
		return 0
	}
	return max(d.Prompt.Counted+int(float64(d.Prompt.TextBytes())*perByte), 1)
}

func (d Demand) blocks() []uint64 {
	if d.Prompt == nil || !d.Generates {
		return nil
	}
	return d.Prompt.Blocks
}

// Family remembers where the samples of one prompt have gone. They stay together
// unless spreading is cheaper than computing the prompt again.
type Family struct {
	// first has the booking of the first sample on each worker.
	first map[*Account]*Booking
}

// NoneNow is what Book returns in place of a candidate's index if none has room, or only
// such as are so slow that it is better to wait for the others.
const NoneNow = -1

// HasRoom reports whether one of the candidates could take another prompt.
func (b *Balancer) HasRoom(candidates []*Account) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	now := time.Now()
	allResting := areResting(candidates, now)
	return slices.ContainsFunc(candidates, func(a *Account) bool { return !a.full(now) && (allResting || !a.trust.resting(now)) })
}

func areResting(accounts []*Account, now time.Time) bool {
	return !slices.ContainsFunc(accounts, func(a *Account) bool { return !a.trust.resting(now) })
}

// Book chooses among the candidates, of which there is at least one, for a request
// that has waited so long, and books it there. The booking must be released exactly
// once. It is nil if the request has to wait: for any worker if chosen is NoneNow, and
// otherwise for that one, which is full but has its prefix.
func (b *Balancer) Book(candidates []*Account, demand Demand, waited time.Duration) (chosen int, booking *Booking) {
	b.mu.Lock()
	defer b.mu.Unlock()
	now := time.Now()
	if !b.listOptions(candidates, demand, now) {
		return NoneNow, nil
	}
	r := b.describe(candidates, demand, now)
	r.waited = waited
	best := b.policy.choose(b.options, r, b.random.IntN)
	if best == NoneNow {
		return NoneNow, nil
	}
	if chosen = b.behind[best]; b.options[best].full {
		return chosen, nil
	}
	account := candidates[chosen]
	b.picks++
	account.lastPick = b.picks
	if demand.Session != 0 {
		b.sessions.put(demand.Session, account.id)
	}
	return chosen, account.book(demand, r, b.options[best], now)
}

// listOptions leaves out resting workers unless all are, and reports whether any of the rest has room.
func (b *Balancer) listOptions(candidates []*Account, demand Demand, now time.Time) (room bool) {
	allResting := areResting(candidates, now)
	b.options, b.behind, b.indexes = b.options[:0], b.behind[:0], b.indexes[:0]
	for i, a := range candidates {
		if allResting || !a.trust.resting(now) {
			full := demand.Prompt != nil && a.full(now)
			b.options = append(b.options, option{Load: a.total(), full: full, name: a.name, lastPick: a.lastPick})
			b.behind, b.indexes, room = append(b.behind, i), append(b.indexes, a.index), room || !full
		}
	}
	return room
}

// describe completes the options for a request, and returns it in their terms.
// What belongs to the model and its traffic, not to a worker, is pooled over the
// candidates, so that its noise favours none of them.
func (b *Balancer) describe(candidates []*Account, demand Demand, now time.Time) request {
	var density, output ratio
	var fitted speedPool
	quickest := time.Duration(math.MaxInt64)
	for n, i := range b.behind {
		a := candidates[i]
		density, output = density.plus(a.density), output.plus(a.output)
		if a.reported.TokenGap > 0 {
			quickest = min(quickest, a.reported.TokenGap)
		}
		if a.fit.usable(now) {
			fitted.add(&a.fit)
			b.options[n].speed = a.fit.speed
		}
	}
	r := request{prompt: demand.tokens(density.or(assumedTokensPerByte)), key: demand.Session}
	if demand.Generates {
		if r.output = output.or(assumedOutput); demand.MaxTokens > 0 {
			r.output = min(r.output, float64(demand.MaxTokens))
		}
	}
	if r.key == 0 && demand.Prompt != nil {
		r.key = demand.Prompt.Sum()
	}

	typical, home := fitted.mean(), b.sessions.get(demand.Session)
	memory := intakeMemory * max(output.or(assumedOutput), 1) * typical.step
	b.matches = prefix.MatchAll(b.matches[:0], b.indexes, demand.blocks())
	for n, i := range b.behind {
		a, o := candidates[i], &b.options[n]
		if o.home = a.id == home; o.speed == (speed{}) {
			// A slow worker is slow to finish the calls that a fit needs. Its own word comes
			// sooner, but is too coarse for small differences.
			o.speed = typical
			if times := float64(a.reported.TokenGap) / float64(quickest); times >= muchSlower {
				o.speed = typical.slower(times)
			}
		}
		if held := b.matches[n]; held.Blocks > 0 {
			o.cached = int(float64(r.prompt) * share(held.Blocks, demand.Prompt) * a.recall.at(held.Age))
		}
		o.prefilling = a.intake.update(a.meter, o.Load, memory, now) * o.speed.token / memory
		if fitted.count > 0 {
			o.QueuedTokens -= a.progress(o.speed, now)
		}
		if demand.Family != nil {
			// The prompt is computed here anyway, and waiting for that is no worse than
			// computing it elsewhere.
			if first := demand.Family.first[a]; first != nil {
				o.cached, o.QueuedTokens = r.prompt, max(o.QueuedTokens-first.queued, 0)
			}
		}
	}
	return r
}

// share returns the part of a prompt that its first blocks make up.
func share(blocks int, prompt *prefix.Chain) float64 {
	return float64(prefix.Span(blocks)) / float64(max(prompt.Bytes, 1))
}
