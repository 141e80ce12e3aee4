package probe

import (
	"context"
	"sync/atomic"
	"time"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/worker/engine"
)

// Call is a request that the engine holds. Output, Blocked and Unblocked take no lock.
type Call struct {
	prober   *Prober
	parent   context.Context
	cancel   context.CancelCauseFunc
	streamed bool
	// roams says that the engine may run it on another rank than the prober's.
	roams bool

	produced atomic.Bool   // it roams, and has had output since the last look
	begun    atomic.Bool   // it has had output
	waiting  atomic.Bool   // for its client
	away     atomic.Bool   // it waits for another worker, and so holds no slot
	fresh    atomic.Bool   // it was not the engine's turn for all of the time since the last look
	silence  time.Duration // guarded by prober.mu
}

// Track follows a call until its Done. The context ends with the cause ErrStalled on a stall.
func (p *Prober) Track(ctx context.Context, dialect protocol.Dialect, body []byte, streamed bool) (context.Context, *Call) {
	call := &Call{prober: p, parent: ctx, streamed: streamed}
	if adapter := p.Engine().Adapter; adapter != nil {
		call.roams = roams(adapter.Traits(), dialect, body)
	}
	ctx, call.cancel = context.WithCancelCause(ctx)
	call.fresh.Store(true)

	p.mu.Lock()
	defer p.mu.Unlock()
	call.silence = p.clock.inherited
	p.calls[call] = struct{}{}
	if p.stall != nil {
		call.cancel(ErrStalled)
	}
	return ctx, call
}

func roams(traits engine.Traits, dialect protocol.Dialect, body []byte) bool {
	if traits.Ranks <= 1 {
		return false
	}
	request, err := jsonedit.Parse(body)
	return !traits.FollowsRank[dialect] || err == nil && engine.FirstOn(request, traits.RoamsWith...) != ""
}

// HoldsCalls reports whether any rank has a tracked call.
func (m *Monitor) HoldsCalls() bool {
	for _, p := range m.Probers() {
		p.mu.Lock()
		held := len(p.calls)
		p.mu.Unlock()
		if held > 0 {
			return true
		}
	}
	return false
}

// Output notes that the engine produced a token or a whole answer.
func (c *Call) Output() {
	set(&c.begun, true)
	if !c.roams {
		c.prober.Progress()
		return
	}
	// It says nothing of the prober's own rank.
	set(&c.produced, true)
	c.prober.monitor.progress()
}

// Blocked notes that the call may have to wait for its client, until Unblocked.
func (c *Call) Blocked() { c.waiting.Store(true) }

// Unblocked notes that it is the engine's turn again.
func (c *Call) Unblocked() {
	set(&c.fresh, true)
	c.waiting.Store(false)
}

// SetAway says whether the call waits for another worker, and so not for the engine.
func (c *Call) SetAway(away bool) {
	set(&c.fresh, true)
	c.away.Store(away)
}

// Done ends the call and its context.
func (c *Call) Done() {
	c.cancel(nil)
	p := c.prober
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.calls, c)
	if abandoned := c.parent.Err() != nil; abandoned && p.stall == nil && c.silence >= p.clock.inherited {
		p.clock.inherited, p.clock.inheritedAt = c.silence, time.Now()
	}
}
