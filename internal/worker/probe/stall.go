package probe

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"flotilla/internal/worker/engine"
)

// ErrStalled is the cause with which a stall ends the contexts of calls.
var ErrStalled = errors.New("the engine has stalled")

func (p *Prober) stallError() error {
	return fmt.Errorf("%w: it held requests and made no progress for %s", ErrStalled, p.monitor.config.StallTimeout)
}

// pace is what a rank did between two readings of its load.
type pace int

const (
	idle pace = iota
	moving
	stuck // it held requests, and made no progress
)

// anyRank runs under m.mu.
func (m *Monitor) anyRank(pace pace) bool {
	return slices.ContainsFunc(m.probers, func(p *Prober) bool { return p.pace == pace })
}

// stallClock measures how long an engine has owed output and shown no progress.
type stallClock struct {
	at          time.Time // of the last advance
	progress    float64
	hasCounters bool
	// inherited is the silence that clients gave up on. New calls start from it,
	// or clients less patient than the timeout would hide a stall forever.
	inherited   time.Duration
	inheritedAt time.Time
}

// evidence is what is known of the time since the last advance.
type evidence struct {
	moved bool // the rank's streams or counters did
	// engineMoved says that a call got on whichever rank it is on: those with work all moved.
	engineMoved bool
	counters    bool // would have shown work on a silent call
	queue       bool // the engine may have requests waiting for a slot
}

func (c *stallClock) countersMoved(load *engine.Load) bool {
	if load == nil {
		return false
	}
	moved := c.hasCounters && load.Progress != c.progress
	c.progress, c.hasCounters = load.Progress, true
	return moved
}

// advance returns the longest silence that the engine has to answer for.
func (c *stallClock) advance(now time.Time, timeout time.Duration, calls map[*Call]struct{}, seen evidence) (longest time.Duration) {
	elapsed := now.Sub(c.at)
	first := c.at.IsZero()
	if c.at = now; seen.moved || len(calls) == 0 && now.Sub(c.inheritedAt) > timeout {
		c.inherited = 0
	}
	// A call that is excused may still hold the slot that others are queued for.
	slotHeld := false
	excused := func(call *Call) bool { return call.waiting.Load() || !call.streamed && !seen.counters }
	for call := range calls {
		slotHeld = slotHeld || seen.queue && excused(call) && !call.away.Load()
	}
	for call := range calls {
		moved := seen.moved
		if call.roams {
			moved = call.produced.Swap(false) || seen.engineMoved
		}
		switch fresh := call.fresh.Swap(false); {
		case moved, excused(call), call.away.Load(), slotHeld && !call.begun.Load():
			call.silence = 0
		case !fresh && !first:
			call.silence += elapsed
		}
		longest = max(longest, call.silence)
	}
	return longest
}
