package balance

import (
	"slices"
	"time"
)

// A verdict has a longer memory than a transferFit, needs so many transfers, and stands for slowLinkRest.
const verdictMemory, fewestForVerdict, slowLinkRest = 0.995, 32, 10 * time.Minute

// linkVerdict tells whether a token's cache takes longer to move than to compute, among engines of one Kind.
type linkVerdict struct {
	sums transferSums
	// computing is the seconds in which the prefill workers compute a token.
	computing ratio
	count     int
	at        time.Time
	slowUntil time.Time
}

func (b *Balancer) verdictOn(kind string) *linkVerdict {
	if b.verdicts[kind] == nil {
		b.verdicts[kind] = &linkVerdict{}
	}
	return b.verdicts[kind]
}

// add takes a transfer that was done, and the speed of the worker that computed its prompt.
func (v *linkVerdict) add(tokens, seconds, weight float64, computing speed, now time.Time) {
	if now.Sub(v.at) >= fitLife {
		*v = linkVerdict{slowUntil: v.slowUntil}
	}
	v.sums = v.sums.with(tokens, seconds, weight, verdictMemory)
	v.computing = ratio{verdictMemory*v.computing.above + computing.token, verdictMemory*v.computing.below + 1}
	if v.count, v.at = v.count+1, now; v.count >= fewestForVerdict && v.sums.solve(computing).token > v.computing.or(0) {
		v.slowUntil = now.Add(slowLinkRest)
	}
}

// splitsIn reports whether a pick looks for splits. Over a slow link they gain a few percent of the mean time, and
// the slowest first tokens come several times later. So there, workers of any role serve as if they had none.
func (b *Balancer) splitsIn(pool *Pool, now time.Time) bool {
	return pool.needsSplits || slices.ContainsFunc(pool.kinds, func(kind string) bool { return !now.Before(b.verdictOn(kind).slowUntil) })
}
