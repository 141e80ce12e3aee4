// Package notify wakes goroutines that follow a changing state.
package notify

// Signal holds at most one pending wake-up, so changes that come faster than
// their reader are merged and the writer never waits.
type Signal chan struct{}

// NewSignal returns a signal with no wake-up pending.
func NewSignal() Signal { return make(Signal, 1) }

// Raise wakes the reader.
func (s Signal) Raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}
