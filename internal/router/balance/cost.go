package balance

import (
	"cmp"
	"math"
	"time"
)

const (
	// waitWeight is how much more a second before the first token counts than one after it.
	waitWeight = 2
	// copyWeight is the stalls that a token costs, beyond its own, if another worker
	// holds it: the copy evicts what later requests must then compute again.
	copyWeight = 3
	// mostPrefilling bounds the share of its time that a worker is expected to spend on
	// prompts. One that has lately done nothing else will not go on so for a whole answer.
	mostPrefilling = 0.85
	// leastPrefill is what any prompt costs, in tokens: engines cache whole blocks only.
	leastPrefill = 16
	// longestHold bounds the wait for a full worker while another has room.
	longestHold = 5 * time.Second
	// muchSlower is the factor from which a worker is no stand-in for a quicker one that is full.
	muchSlower = 4
)

// request is a Demand in the terms of the cost.
type request struct {
	prompt int     // P
	output float64 // E
	key    uint64  // for consistent hashing
	held   int     // the most of the prompt that any option has cached
	waited time.Duration
}

// option is a worker as a request sees it.
type option struct {
	Load
	speed      speed
	prefilling float64 // S: the share of its recent time that went to prompts
	cached     int     // P - U
	full       bool
	home       bool // it served the session last

	name, lastPick uint64
	cost           float64 // scratch for cheapest
}

func (o *option) uncached(r request) float64 { return float64(max(r.prompt-o.cached, leastPrefill)) }

// stepsAhead is the wait for the queued prefills, coarsely: a few tokens break no tie.
func (o *option) stepsAhead() int { return int(float64(o.QueuedTokens) * o.speed.token / o.speed.step) }

// rule is a cost, and the factors within which two of its values count as equal.
type rule struct {
	cost func(*option, request) float64
	// noise holds in general, and loyalty for a session's own worker.
	noise, loyalty float64
	heedsSpeed     bool
}

var (
	byTime    = rule{cost: timeCost, noise: 1.03, loyalty: 1.5, heedsSpeed: true}
	byProduct = rule{cost: productCost, noise: 1, loyalty: 4}
)

// timeCost is the seconds that a request spends on a worker and adds to the others there:
//
//	wait   2 (Q + U) / R
//	stall  (U + 3 D) B / R
//	decode E [t0 + c (K + P) + B / R] / (1 - S)
//	drag   E [c P + 1 / R] B
//
// D is the part of U that another worker holds. Each sequence computes a token in
// every step, which is the 1 / R of the last two terms. Prompts yet to come will
// stall the decode as recent ones would have, so short prompts gather on workers
// that long ones leave alone, where most answers then run quickly.
func timeCost(o *option, r request) float64 {
	q, u, b, k, p := float64(o.QueuedTokens), o.uncached(r), float64(o.Sequences), float64(o.ContextTokens), float64(r.prompt)
	s := o.speed
	wait := waitWeight * (q + u) * s.token
	stall := (u + copyWeight*float64(r.held-o.cached)) * b * s.token
	decode := r.output * (s.step + s.context*(k+p) + b*s.token) / (1 - min(o.prefilling, mostPrefilling))
	drag := r.output * (s.context*p + s.token) * b
	return wait + stall + decode + drag
}

// productCost is (Q + U)(B + 1), the rule of the LMetric paper (arXiv 2603.15202).
// The first factor is the prefill that the request waits for and the second the
// batch it joins, and their product needs no weights.
func productCost(o *option, r request) float64 {
	return (float64(o.QueuedTokens) + o.uncached(r)) * float64(o.Sequences+1)
}

// cheapest returns the index of the best option. That is a full one if the request
// should wait for it, and NoneNow if it should wait for any quicker one.
func (rule rule) cheapest(options []option, r request, random func(int) int) int {
	for i := range options {
		r.held = max(r.held, options[i].cached)
	}
	lowest := math.Inf(1)
	for i := range options {
		o := &options[i]
		if o.cost = rule.cost(o, r); !o.full {
			lowest = min(lowest, o.cost)
		}
	}
	best := least(options, random, func(o *option) bool {
		return o.cost <= lowest*rule.noise || o.home && o.cost <= lowest*rule.loyalty
	}, func(a, b *option) int {
		return cmp.Or(compareBools(b.home, a.home), cmp.Compare(b.cached, a.cached),
			cmp.Compare(a.stepsAhead(), b.stepsAhead()), cmp.Compare(a.Sequences, b.Sequences))
	})
	for i := range options {
		if options[i].full && worthWaiting(&options[i], &options[best], r) {
			return i
		}
	}
	for i := range options {
		if rule.heedsSpeed && options[i].full && tooSlow(&options[best], &options[i], r) {
			return NoneNow
		}
	}
	return best
}

// tooSlow reports whether a worker with room is much slower than a full one. The request
// then waits until it has lost as much time as the slow one would cost it, so only a
// backlog that the quick workers do not clear in that time spills over.
func tooSlow(free, full *option, r request) bool {
	work := sample{tokens: float64(r.prompt), steps: r.output + 1, context: r.output * float64(r.prompt)}
	slow, quick := free.speed.predict(work), full.speed.predict(work)
	return slow >= muchSlower*quick && full.cost < free.cost && r.waited < seconds(slow-quick)
}

// worthWaiting reports whether a full worker is cheaper by its cache. Nothing tells
// when it will have room, so the request waits until it has lost as much as
// computing the prefix elsewhere would cost it and the sequences that this stalls.
// Without their share, a backlog gives each free place to whichever request is next,
// the caches turn cold, and the fleet never works the backlog off.
func worthWaiting(full, free *option, r request) bool {
	saved := seconds(float64(waitWeight+free.Sequences) * float64(full.cached-free.cached) * free.speed.token)
	return full.cost < free.cost && r.waited < min(saved, longestHold)
}

func compareBools(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return 1
	}
	return -1
}
