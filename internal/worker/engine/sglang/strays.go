package sglang

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"flotilla/internal/worker/engine"
)

const (
	// holdVariable is the seconds for which a decode server holds the pages of a failed transfer, unless the prefill server gives them up.
	holdVariable = "SGLANG_DISAGGREGATION_DEFERRED_DECODE_KV_RELEASE_TIMEOUT"
	// shortestHold is a little under its default.
	shortestHold = 25 * time.Second
	// abortsWithin is of the end of a call. SGLang looks for clients that have left every 4 s.
	abortsWithin = 10 * time.Second
	// maxStrays is where those of one prefill server begin to be merged.
	maxStrays = 256
)

// stray is a transfer that has ended without the prefill server's word.
type stray struct {
	// address is that of the server's Transfer, and hostPort its bootstrap server's. Both are "" if the server is unknown.
	address, hostPort string
	began, ended      time.Time
}

// strays are the transfers that may yet write to a decode server's pages, as when their prefill server has frozen or is cut off.
// When the decode server's hold runs out it reuses the pages all the same, and a late write would then change another request's
// cache. That is harmless only if the stray has been cleared: its server has ended, or has made a whole transfer since.
type strays struct {
	alarm engine.Alarm

	mu   sync.Mutex // guards the rest
	open []stray
	// clearedAt is when one was last cleared. It is zero once no pages can be held for that.
	clearedAt time.Time
	// last is the latest reading, and mark an earlier one, which the gauge has yet to be shown to be newer than.
	last, mark holds
	// reusedAt is when last.reused rose. The first excused of those can do no harm.
	reusedAt time.Time
	excused  int
	// alarms counts the times that it has risen without an excuse.
	alarms int
}

// holds is a reading of a decode server.
type holds struct {
	asked time.Time
	// held is a gauge, which a rank renews every renewal steps, and while it is idle with nothing held. reused counts the holds that have run out.
	held, renewal, reused int
	ranks                 []rankUse
	// keepsPrefixes says that the server has a prefix cache, in which a late write could outlast its writer.
	keepsPrefixes bool
}

type rankUse struct{ tokens, steps int }

// isRenewedSince reports whether the gauge leaves out no hold that is older than the mark.
func (h holds) isRenewedSince(mark holds) bool {
	if len(h.ranks) == 0 || len(h.ranks) != len(mark.ranks) {
		return false
	}
	for i, rank := range h.ranks {
		if rank.tokens > 0 && rank.steps <= mark.ranks[i].steps+h.renewal {
			return false
		}
	}
	return true
}

func (s *strays) add(failed stray) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.open) >= maxStrays {
		if at := slices.IndexFunc(s.open, func(other stray) bool { return other.address == failed.address }); at >= 0 {
			s.open[at].began, s.open[at].ended = slices.MinFunc([]time.Time{s.open[at].began, failed.began}, time.Time.Compare), failed.ended
			return
		}
	}
	s.open = append(s.open, failed)
}

// confirmed notes a whole transfer. A server that makes one has done with those that were aborted before it began.
func (s *strays) confirmed(address string, began time.Time) {
	s.clear(began.Add(-abortsWithin), func(failed stray) bool { return failed.address == address })
}

// bury notes that no process had a bootstrap port at some moment after asked.
func (s *strays) bury(hostPort string, asked time.Time) {
	s.clear(asked, func(failed stray) bool { return failed.hostPort == hostPort })
}

func (s *strays) clear(before time.Time, wanted func(stray) bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	count := len(s.open)
	s.open = slices.DeleteFunc(s.open, func(failed stray) bool { return wanted(failed) && failed.ended.Before(before) })
	if len(s.open) < count && before.After(s.clearedAt) {
		s.clearedAt = before
	}
}

// hostPorts returns the bootstrap servers that are known.
func (s *strays) hostPorts() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return hostPortsOf(s.open)
}

func hostPortsOf(list []stray) (found []string) {
	for _, failed := range list {
		if failed.hostPort != "" && !slices.Contains(found, failed.hostPort) {
			found = append(found, failed.hostPort)
		}
	}
	return found
}

// dueAt lists those whose pages may be reused at that time.
func (s *strays) dueAt(at time.Time) (due []stray) {
	for _, failed := range s.open {
		if at.Sub(failed.began) >= shortestHold {
			due = append(due, failed)
		}
	}
	return due
}

func (s *strays) observe(found holds, now time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	before := s.last
	if found.asked.Before(before.asked) {
		return
	}
	s.last = found
	inherits := before.asked.IsZero() && slices.ContainsFunc(found.ranks, func(rank rankUse) bool { return rank.tokens > 0 })
	if len(s.open) == 0 && (inherits || found.held > 0 && s.clearedAt.IsZero()) { // as from an earlier run of the worker
		s.open = []stray{{began: now.Add(-shortestHold), ended: now}}
	}
	if found.reused < before.reused { // the server has restarted
		before.reused, s.excused = 0, 0
	}
	rose, wasSafe := found.reused > before.reused, before.reused == s.excused
	if rose {
		s.reusedAt = now
	}
	switch explained := !s.clearedAt.IsZero() && len(s.dueAt(s.reusedAt)) == 0; {
	case explained && (wasSafe || !found.keepsPrefixes):
		s.excused = found.reused
	case rose:
		s.alarms++
	}
	renewed := found.isRenewedSince(s.mark)
	if renewed && found.held == 0 && found.reused == s.excused {
		settled := s.mark.asked.Add(-abortsWithin)
		s.open = slices.DeleteFunc(s.open, func(failed stray) bool { return failed.ended.Before(settled) })
		if s.clearedAt.Before(settled) {
			s.clearedAt = time.Time{}
		}
	}
	if renewed || len(found.ranks) != len(s.mark.ranks) {
		s.mark = found
	}
}

// verdict returns the count of alarms, and an error while the server must not be used.
func (s *strays) verdict() (alarms int, _ error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.last.reused == s.excused {
		return s.alarms, nil
	}
	remedy := "Restart this decode server"
	if blamed := hostPortsOf(s.dueAt(s.reusedAt)); len(blamed) > 0 {
		remedy += ", or end the prefill server at " + strings.Join(blamed, " and ")
	}
	return s.alarms, fmt.Errorf("%w: it has reused the pages of a failed transfer, to which a prefill server that does not answer may still write. %s. "+
		"A larger %s gives such a server more time", engine.ErrUnsafe, remedy, holdVariable)
}

// inDoubt reports whether output that arrives now, for a call that began after so many alarms, may come of a late write.
func (s *strays) inDoubt(alarms int, now time.Time) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	// A worker that has stood still may not have heard of a failed transfer yet.
	return s.alarms != alarms || now.Sub(s.last.asked) >= shortestHold || len(s.dueAt(now)) > 0
}
