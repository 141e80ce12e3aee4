package balance

import (
	"cmp"
	"math"
	"time"
)

const (
	// waitWeight is how much more a second before the first token counts than one after it.
	waitWeight = 4
	// leastPrefill is what any prompt costs, in tokens: engines cache whole blocks only.
	leastPrefill = 16
	// longestHold bounds the wait for a full worker while another has room.
	longestHold = 5 * time.Second
)

// request is a Demand in the terms of the cost.
type request struct {
	prompt int     // P
	output float64 // E
	key    uint64  // for consistent hashing
	timed  bool    // the options' speeds are fitted
	waited time.Duration
}

// option is a worker as a request sees it.
type option struct {
	Load
	speed  speed
	cached int // P - U
	full   bool
	home   bool // it served the session last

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
}

var (
	byTime    = rule{cost: timeCost, noise: 1.03, loyalty: 1.5}
	byProduct = rule{cost: productCost, noise: 1, loyalty: 4}
)

// timeCost is the seconds that a request spends on a worker and adds to the others there:
//
//	[4 (Q + U) + U B] / R  +  E [t0 + c (K + P (B + 1)) + 2 B / R]
//
// The terms are its wait, the stall that its prefill causes, and its decode with
// the drag that it adds. Each sequence computes a token in every step, which is
// what the last term counts.
func timeCost(o *option, r request) float64 {
	q, u, b, k, p := float64(o.QueuedTokens), o.uncached(r), float64(o.Sequences), float64(o.ContextTokens), float64(r.prompt)
	s := o.speed
	return (waitWeight*(q+u)+u*b)*s.token + r.output*(s.step+s.context*(k+p*(b+1))+2*b*s.token)
}

// productCost is (Q + U)(B + 1), the rule of the LMetric paper (arXiv 2603.15202).
// The first factor is the prefill that the request waits for and the second the
// batch it joins, and their product needs no weights.
func productCost(o *option, r request) float64 {
	return (float64(o.QueuedTokens) + o.uncached(r)) * float64(o.Sequences+1)
}

// cheapest returns the index of the best option. That is a full one if the request
// should wait for it.
func (rule rule) cheapest(options []option, r request, random func(int) int) int {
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
	return best
}

// worthWaiting reports whether a full worker is cheaper by its cache. Nothing tells
// when it will have room, so the request waits until it has lost as much as
// computing the prefix elsewhere would cost: at worst it pays twice.
func worthWaiting(full, free *option, r request) bool {
	saved := seconds(waitWeight * float64(full.cached-free.cached) * free.speed.token)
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
