package api

import (
	"context"
	"net/http"
	"sync"
	"time"

	"flotilla/internal/protocol/apierror"
)

// probeMemory is how recently a probe must have come for a load balancer to be assumed.
const probeMemory = time.Minute

// door counts the requests inside, and closes for a drain.
type door struct {
	drained  context.Context // ends when Drain returns
	endDrain context.CancelFunc

	mu        sync.Mutex
	inside    int
	lastProbe time.Time
	draining  bool          // readiness fails
	empty     chan struct{} // set once no more are let in; signalled when the last has left
}

var errShuttingDown = apierror.New(http.StatusServiceUnavailable, "This router is shutting down. Try again.").Because(apierror.ReasonShuttingDown)

// enter counts a request in, even one that it refuses.
func (d *door) enter() *apierror.Error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.inside++; d.empty != nil {
		return errShuttingDown
	}
	return nil
}

func (d *door) leave() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.inside--
	d.signalEmpty()
}

func (d *door) signalEmpty() {
	if d.inside == 0 {
		select {
		case d.empty <- struct{}{}:
		default:
		}
	}
}

// probed notes a health probe, and reports whether the router is draining.
func (d *door) probed(byBalancer bool) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	if byBalancer {
		d.lastProbe = time.Now()
	}
	return d.draining
}

// Drain fails the readiness probes, and returns when the running requests have
// finished or ctx has ended. If something has been polling /readiness, new
// requests are still served for delay, until it has noticed.
func (d *door) Drain(ctx context.Context, delay time.Duration) {
	defer d.endDrain()
	d.mu.Lock()
	if d.draining = true; time.Since(d.lastProbe) > probeMemory {
		delay = 0
	}
	d.mu.Unlock()
	select {
	case <-ctx.Done():
	case <-time.After(delay):
	}
	empty := make(chan struct{}, 1)
	d.mu.Lock()
	d.empty = empty
	d.signalEmpty()
	d.mu.Unlock()
	select {
	case <-ctx.Done():
	case <-empty:
	}
}
