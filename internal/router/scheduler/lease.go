package scheduler

import (
	"cmp"
	"slices"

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
}

// trial is a suspect that runs on an engine.
type trial struct {
	suspect string
	leases  int
}

// engineOf is the same for the ranks of an engine, which go down together.
func engineOf(worker *fleet.Worker) string { return cmp.Or(worker.EngineID, worker.StartID) }

// candidates returns the line's workers, but for those whose engine is trying another suspect.
func (s *Scheduler) candidates(l *line) ([]*fleet.Worker, []*balance.Account) {
	if l.key.suspect == "" {
		return l.workers, l.accounts
	}
	workers := slices.DeleteFunc(slices.Clone(l.workers), func(worker *fleet.Worker) bool {
		running := s.trials[engineOf(worker)]
		return running != nil && running.suspect != l.key.suspect
	})
	return workers, accountsOf(workers)
}

func (s *Scheduler) newLease(worker *fleet.Worker, booking *balance.Booking, w *waiter) *Lease {
	s.leases.Add(1)
	if engine := engineOf(worker); w.Suspect != "" {
		if s.trials[engine] == nil {
			s.trials[engine] = &trial{suspect: w.Suspect}
		}
		s.trials[engine].leases++
	}
	return &Lease{Worker: worker, Fit: w.Fit, scheduler: s, booking: booking}
}

// Work is the lease in the worker's terms.
func (l *Lease) Work() protocol.Work {
	work := l.booking.Work
	work.Suspect = l.Fit.Suspect
	return work
}

// Prefilled is told of the call's first output. That frees no room, so it wakes nobody.
func (l *Lease) Prefilled() { l.booking.Prefilled() }

// Release must be called once, with the call's end, or nil if that says nothing of the
// worker. It does not wait for the waiters to be woken.
func (l *Lease) Release(end *protocol.End) {
	s := l.scheduler
	l.booking.Release(end)
	s.leases.Add(-1)
	if engine := engineOf(l.Worker); l.Fit.Suspect != "" {
		s.mu.Lock()
		if s.trials[engine].leases--; s.trials[engine].leases == 0 {
			delete(s.trials, engine)
		}
		s.mu.Unlock()
	}
	s.WakeForRoom()
}
