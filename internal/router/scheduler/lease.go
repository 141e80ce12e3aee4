package scheduler

import (
	"flotilla/internal/protocol"
	"flotilla/internal/router/balance"
	"flotilla/internal/router/fleet"
)

// Lease is a call's place on a worker.
type Lease struct {
	Worker *fleet.Worker
	// Fit is that of the need, as the fleet has changed it during the wait.
	Fit Fit

	scheduler *Scheduler
	booking   *balance.Booking
	trial     *trial // nil unless the body is accused
	meetings  int    // those of the trial before it
}

func (s *Scheduler) newLease(worker *fleet.Worker, booking *balance.Booking, fit Fit) *Lease {
	s.leases.Add(1)
	lease := &Lease{Worker: worker, Fit: fit, scheduler: s, booking: booking}
	if fit.Accused != "" {
		s.beginTrial(lease)
	}
	return lease
}

// Work is the lease in the worker's terms.
func (l *Lease) Work() protocol.Work {
	work := l.booking.Work
	if l.Fit.Suspect {
		work.Suspect = l.Fit.Accused
	}
	return work
}

// Prefilled is told of the call's first output. That frees no room, so it wakes nobody.
func (l *Lease) Prefilled() { l.booking.Prefilled() }

// Release must be called once, with the call's end, or nil if that says nothing of the
// worker. It does not wait for the waiters to be woken.
func (l *Lease) Release(end *protocol.End) {
	l.booking.Release(end)
	if l.scheduler.leases.Add(-1); l.trial != nil {
		l.scheduler.endTrial(l)
	}
	l.scheduler.WakeForRoom()
}
