package nixl

import (
	"context"
	"sync"
	"time"
)

// link is one direction of an engine's network port. Its transfers share it equally.
type link struct {
	rate float64 // bytes a second; 0 is no limit

	mu      sync.Mutex // guards the rest
	flows   int
	served  float64 // the bytes that a flow which had always been there would have got by then
	then    time.Time
	changed chan struct{} // closed when flows does
}

// carry returns once the bytes have passed, or ctx has ended.
func (l *link) carry(ctx context.Context, bytes float64) error {
	if l.rate == 0 {
		return nil
	}
	served, flows, changed := l.update(+1)
	defer l.update(-1)
	for goal := served + bytes; ; served, flows, changed = l.update(0) {
		select {
		case <-time.After(time.Duration((goal - served) * float64(flows) / l.rate * float64(time.Second))):
			return nil
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// update brings the link up to now, and adds to its flows.
func (l *link) update(added int) (served float64, flows int, changed <-chan struct{}) {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Now()
	if l.flows > 0 {
		l.served += now.Sub(l.then).Seconds() * l.rate / float64(l.flows)
	}
	if l.then = now; added != 0 {
		if l.changed != nil {
			close(l.changed)
		}
		l.flows, l.changed = l.flows+added, make(chan struct{})
	}
	return l.served, l.flows, l.changed
}
