package balance

import (
	"cmp"
	"time"
)

// meter adds up what a worker has been doing. The difference of two readings is
// what a request shared the engine with.
type meter struct {
	at             time.Time
	prefilled      prefill
	contextSeconds float64
	// queueMoved is when a prefill last ended, or the queue was last empty.
	queueMoved time.Time
	// largest is the largest prefill that has ended within about lately, and largestAt is when.
	largest   prefill
	largestAt time.Time
}

// lately is as far back as a worker's report of the time between its tokens may reach.
const lately = 2 * time.Second

// advance is called before each change of the load.
func (m *meter) advance(load Load, now time.Time, prefilled prefill) {
	if !m.at.IsZero() {
		m.contextSeconds += float64(max(load.ContextTokens-load.QueuedTokens, 0)) * now.Sub(m.at).Seconds()
	}
	if prefilled.tokens > m.largest.tokens || now.Sub(m.largestAt) > lately {
		m.largest, m.largestAt = prefilled, now
	}
	if m.at, m.prefilled = now, m.prefilled.plus(prefilled); prefilled.tokens > 0 || load.QueuedTokens == 0 {
		m.queueMoved = now
	}
}

// contextSince returns the mean context since an earlier reading.
func (m *meter) contextSince(earlier meter) float64 {
	return (m.contextSeconds - earlier.contextSeconds) / max(m.at.Sub(earlier.at), 1).Seconds()
}

// batch is the prefills that an engine ends in one step. Their first tokens come together and
// in any order, and each has waited for them all.
type batch struct {
	began time.Time
	// prefilled is the meter's count after the last of them, and drained says that none was left in the queue.
	prefilled prefill
	drained   bool
}

// noteFirstToken returns the batch of a prefill that the meter has just counted.
func (a *Account) noteFirstToken(now time.Time) *batch {
	if a.batch == nil || now.Sub(a.batch.began).Seconds() > cmp.Or(a.fit.speed.step, assumedSpeed.step)/2 {
		a.batch = &batch{began: now}
	}
	a.batch.prefilled, a.batch.drained = a.meter.prefilled, a.total().QueuedTokens == 0
	return a.batch
}

// intakeMemory is how long a prefill counts as recent, in the times of a mean answer
// on an idle engine. A loaded engine takes about three of those.
const intakeMemory = 10

// intake is a fading sum of what a worker has prefilled.
type intake struct {
	sum prefill
	// The meter's count at the last update, and when that was.
	prefilled prefill
	at        time.Time
	// forOthers says that the worker's last call was a prefill for another. It is then idle only between two of those.
	forOthers bool
}

// update returns the sum. At a steady rate it is the work of memory seconds, however
// often it is updated. An idle worker starts afresh: its past says nothing of what it
// will be sent, and would only spread a burst unevenly.
func (in *intake) update(m meter, load Load, memory float64, now time.Time) prefill {
	in.sum = in.sum.plus(m.prefilled.minus(in.prefilled)).times(memory / (memory + now.Sub(in.at).Seconds()))
	if load.Sequences == 0 && !in.forOthers {
		in.sum = prefill{}
	}
	in.prefilled, in.at = m.prefilled, now
	return in.sum
}
