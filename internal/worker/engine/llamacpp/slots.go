package llamacpp

import (
	"context"
	"slices"
	"sync"
)

// maxRemembered bounds how much of a slot's prompt is kept, to choose among a salt's slots.
const maxRemembered = 256 << 10

// slots shares out the server's slots, first come first served. A request takes one
// slot, or else joins the crowd: the requests of one salt that have all slots
// between them, and leave the choice to the server.
type slots struct {
	mu sync.Mutex // guards all
	// apart says that prompts are kept apart by salt. It is never unset, since the
	// server may hold a prompt for as long as it runs.
	apart bool
	each  []slot
	turns int // counts the seats given, to tell the least recently used slot
	line  []*seat

	crowd     int // its size
	crowdSalt string
	// swept says that no slot has held a prompt of another salt than the crowd's since all were emptied.
	swept bool
}

type slot struct {
	taken bool
	turn  int
	held  contents
}

// contents is what we last put into a slot. It is zero if that is unknown.
type contents struct {
	salt   string
	mark   int // that of the last request
	prompt string
}

// seat is a request's place on the server.
type seat struct {
	salt, prompt string
	// pinned says that it has a slot to itself, and is not one of the crowd.
	pinned bool
	given  chan struct{}

	slot int
	// lastMark is the mark of the slot's last request, or 0 unless that had this salt.
	lastMark int
	// mustSweep says that it is one of the crowd, and other salts' prompts may be in the slots.
	mustSweep bool
}

// keepApart holds for every seat that is asked for from now on.
func (s *slots) keepApart() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.apart = true
}

// take waits for a seat, which the caller must leave. The prompt is any text that starts as the real one does.
func (s *slots) take(ctx context.Context, salt, prompt string, canPin bool) (*seat, error) {
	s.mu.Lock()
	wanted := &seat{salt: salt, prompt: prompt, pinned: s.apart && canPin, given: make(chan struct{})}
	if !s.apart {
		wanted.salt = "" // all are one crowd
	}
	s.line = append(s.line, wanted)
	s.admit()
	s.mu.Unlock()
	select {
	case <-wanted.given:
		return wanted, nil
	case <-ctx.Done():
		s.leave(wanted, contents{})
		return nil, context.Cause(ctx)
	}
}

// leave gives a seat back, with what its slot holds now.
func (s *slots) leave(left *seat, held contents) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch at := slices.Index(s.line, left); {
	case at >= 0:
		s.line = slices.Delete(s.line, at, at+1)
	case left.pinned:
		s.each[left.slot].taken, s.each[left.slot].held = false, held
	default:
		s.crowd--
	}
	s.admit()
}

// noteSwept is called from a seat in the crowd.
func (s *slots) noteSwept() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.swept = true
	s.admit()
}

func (s *slots) waiting() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.line)
}

func (s *slots) admit() {
	for len(s.line) > 0 {
		next := s.line[0]
		if next.pinned && !s.giveSlot(next) || !next.pinned && !s.joinCrowd(next) {
			return
		}
		s.line = slices.Delete(s.line, 0, 1)
		close(next.given)
	}
}

func (s *slots) joinCrowd(next *seat) bool {
	anyTaken := slices.ContainsFunc(s.each, func(slot slot) bool { return slot.taken })
	if anyTaken || s.crowd > 0 && (s.crowdSalt != next.salt || s.apart && !s.swept) {
		return false
	}
	s.swept = s.swept && s.crowdSalt == next.salt
	s.crowd, s.crowdSalt, next.mustSweep = s.crowd+1, next.salt, s.apart && !s.swept
	clear(s.each)
	return true
}

// giveSlot chooses the salt's own slot that shares the most with the prompt, if that is
// a quarter of what it holds, and else the least recently used. Other salts'
// prompts play no part, or the choice would tell of them.
func (s *slots) giveSlot(next *seat) bool {
	best, bestShared := -1, 0
	for i, slot := range s.each {
		shared := 0
		if slot.held.salt == next.salt {
			shared = commonPrefix(slot.held.prompt, next.prompt)
		}
		if shared*4 < len(slot.held.prompt) {
			shared = 0
		}
		if !slot.taken && (best < 0 || shared > bestShared || shared == bestShared && slot.turn < s.each[best].turn) {
			best, bestShared = i, shared
		}
	}
	if best < 0 || s.crowd > 0 {
		return false
	}
	chosen := &s.each[best]
	if next.slot = best; chosen.held.salt == next.salt {
		next.lastMark = chosen.held.mark
	}
	s.turns++
	chosen.taken, chosen.turn, s.swept = true, s.turns, false
	return true
}

func commonPrefix(a, b string) (length int) {
	for length < min(len(a), len(b)) && a[length] == b[length] {
		length++
	}
	return length
}
