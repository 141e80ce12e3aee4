package scheduler

import (
	"slices"

	"flotilla/internal/router/fleet"
)

// trial is the accused bodies that run on one engine.
type trial struct {
	leases   map[string]int // by body
	suspects int            // of those leases
	// meetings counts the leases that were given out while another body was there.
	meetings int
}

// candidates returns the line's workers, but for those on whose engine a suspect would meet another accused body.
func (s *Scheduler) candidates(l *line) candidates {
	if l.fit.Accused == "" {
		return l.candidates
	}
	if l.apart != nil && l.apartAt == s.trialChanges {
		return *l.apart
	}
	workers := slices.DeleteFunc(slices.Clone(l.workers), func(worker *fleet.Worker) bool {
		running := s.trials[worker.EngineKey()]
		if running == nil || !l.fit.Suspect {
			return running != nil && running.suspects > 0
		}
		return len(running.leases) > 1 || running.leases[l.fit.Accused] == 0
	})
	l.apart, l.apartAt = new(s.newCandidates(workers, l.prefillers)), s.trialChanges
	return *l.apart
}

// beginTrial runs under the lock.
func (s *Scheduler) beginTrial(l *Lease) {
	s.trialChanges++
	engine := l.Worker.EngineKey()
	if s.trials[engine] == nil {
		s.trials[engine] = &trial{leases: map[string]int{}}
	}
	l.trial = s.trials[engine]
	l.meetings = l.trial.meetings
	if l.trial.leases[l.Fit.Accused]++; len(l.trial.leases) > 1 {
		l.trial.meetings++
	}
	if l.Fit.Suspect {
		l.trial.suspects++
	}
}

func (s *Scheduler) endTrial(l *Lease) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.trialChanges++; l.Fit.Suspect {
		l.trial.suspects--
	}
	if l.trial.leases[l.Fit.Accused]--; l.trial.leases[l.Fit.Accused] == 0 {
		delete(l.trial.leases, l.Fit.Accused)
	}
	if len(l.trial.leases) == 0 {
		delete(s.trials, l.Worker.EngineKey())
	}
}

// Apart reports whether the lease is of an accused body, and no other has been on its engine meanwhile.
func (l *Lease) Apart() bool {
	l.scheduler.mu.Lock()
	defer l.scheduler.mu.Unlock()
	return l.trial != nil && l.trial.meetings == l.meetings
}
