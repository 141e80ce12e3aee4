package vllm

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/worker/engine"
)

const (
	// usableLease is enough for a transfer to begin with, and longLease is where measuring stops.
	usableLease, longLease = 4 * time.Second, defaultLease - 2*time.Second
	// leaseRounds bounds the tickets that are watched. The lapse of another ticket ends a round too early.
	leaseRounds = 3
	// leasePatience bounds the whole measurement.
	leasePatience = 5 * time.Minute
)

// lease is how long an engine is known to hold the blocks of a ticket, at the least.
type lease struct {
	length atomic.Int64
	usable chan struct{} // is closed when length is worth waiting for no longer
}

func knownLease(length time.Duration) *lease {
	l := &lease{usable: make(chan struct{})}
	l.length.Store(int64(length))
	close(l.usable)
	return l
}

func (l *lease) get() time.Duration { return time.Duration(l.length.Load()) }

// leaseGauge is an engine that does not tell its lease.
type leaseGauge interface {
	takeTicket(context.Context) (jsonedit.Value, error)
	// expired counts its tickets that have lapsed. None that lapsed before the call is missing.
	expired(context.Context) (float64, error)
}

// measureLease watches a ticket that has just been taken, and that nobody fetches. before is the gauge's
// count from before that. As long as the count stands, the lease is no shorter than the ticket's age.
func measureLease(ctx context.Context, gauge leaseGauge, before float64) *lease {
	l, taken := &lease{usable: make(chan struct{})}, time.Now()
	go func() {
		ctx, cancel := context.WithTimeout(ctx, leasePatience)
		defer cancel()
		announce := sync.OnceFunc(func() { close(l.usable) })
		defer announce()
		for round := 1; l.get() < longLease; {
			age := time.Since(taken)
			time.Sleep(min(max(time.Second, age/4), longLease-age))
			age = time.Since(taken)
			count, err := gauge.expired(ctx)
			switch {
			case ctx.Err() != nil, engine.IsUnreachable(err):
				return
			case err != nil:
				time.Sleep(time.Second)
			case count == before:
				if l.length.Store(int64(max(l.get(), age))); age >= usableLease {
					announce()
				}
			case round == leaseRounds:
				return
			default:
				if l.get() > 0 {
					announce()
				}
				if params, err := gauge.takeTicket(ctx); err != nil || !isTicket(params) {
					return
				}
				round, before, taken = round+1, count, time.Now()
			}
		}
	}()
	return l
}
