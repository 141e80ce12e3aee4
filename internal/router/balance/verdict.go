package balance

import (
	"math/bits"
	"slices"
	"time"
)

const (
	// A link is slow for slowLinkRest if mostlyLate of the last 32 transfers were late. A count is used, and no
	// fit, because a transfer's time also holds the stalls of the engine that decodes, which any link has now and then.
	mostlyLate, slowLinkRest = 24, 10 * time.Minute
	// handOverSteps is the least that is allowed for a transfer without tokens.
	handOverSteps = 3
)

// linkVerdict tells whether a prompt's cache takes longer to move than to compute, among engines of one Kind.
type linkVerdict struct {
	late      uint32 // a bit for each vote, the latest lowest
	slowUntil time.Time
}

func (b *Balancer) verdictOn(kind string) *linkVerdict {
	if b.verdicts[kind] == nil {
		b.verdicts[kind] = &linkVerdict{}
	}
	return b.verdicts[kind]
}

// vote takes a transfer that was done, the speed of the worker that computed its prompt, and the usual time of any transfer.
func (v *linkVerdict) vote(moved prefill, took time.Duration, s speed, each float64, now time.Time) {
	computing, handOver := s.time(moved), max(handOverSteps*s.step, each)
	if computing < s.step { // so short a prompt tells nothing of the link
		return
	}
	if v.late <<= 1; took.Seconds() > handOver+computing {
		v.late |= 1
	}
	if bits.OnesCount32(v.late) >= mostlyLate {
		*v = linkVerdict{slowUntil: now.Add(slowLinkRest)}
	}
}

// splitsIn reports whether a pick looks for splits. Over a slow link they gain a few percent of the mean time, and
// the slowest first tokens come several times later. So there, workers of any role serve as if they had none.
func (b *Balancer) splitsIn(pool *Pool, now time.Time) bool {
	return pool.needsSplits || slices.ContainsFunc(pool.kinds, func(kind string) bool { return !now.Before(b.verdictOn(kind).slowUntil) })
}
