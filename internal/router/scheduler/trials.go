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
	taken := func(worker *fleet.Worker) bool {
		running := s.trials[worker.EngineKey()]
		if running == nil || !l.fit.Suspect {
			return running != nil && running.suspects > 0
		}
		return len(running.leases) > 1 || running.leases[l.fit.Accused] == 0
	}
	l.apart, l.apartAt = new(s.newCandidates(slices.DeleteFunc(slices.Clone(l.workers), taken), l.prefillers, taken)), s.trialChanges
	return *l.apart
}

// dock is an accused body's place in the trial of one engine. It is the zero value for any other body.
type dock struct {
	trial    *trial
	meetings int // those of the trial before it
}

// beginTrial runs under the lock.
func (s *Scheduler) beginTrial(worker *fleet.Worker, fit *Fit) dock {
	if fit.Accused == "" {
		return dock{}
	}
	s.trialChanges++
	engine := worker.EngineKey()
	if s.trials[engine] == nil {
		s.trials[engine] = &trial{leases: map[string]int{}}
	}
	d := dock{trial: s.trials[engine], meetings: s.trials[engine].meetings}
	if d.trial.leases[fit.Accused]++; len(d.trial.leases) > 1 {
		d.trial.meetings++
	}
	if fit.Suspect {
		d.trial.suspects++
	}
	return d
}

func (s *Scheduler) endTrial(d dock, worker *fleet.Worker, fit *Fit) {
	if d.trial == nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.trialChanges++; fit.Suspect {
		d.trial.suspects--
	}
	if d.trial.leases[fit.Accused]--; d.trial.leases[fit.Accused] == 0 {
		delete(d.trial.leases, fit.Accused)
	}
	if len(d.trial.leases) == 0 {
		delete(s.trials, worker.EngineKey())
	}
}

func (s *Scheduler) isApart(d dock) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return d.trial != nil && d.trial.meetings == d.meetings
}

// Apart reports whether the lease is of an accused body, and no other has been on its engine meanwhile.
func (l *Lease) Apart() bool { return l.scheduler.isApart(l.dock) }

// Apart is as Lease.Apart.
func (p *Prefill) Apart() bool { return p.scheduler.isApart(p.dock) }
