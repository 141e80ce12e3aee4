package vllm

import (
	"context"
	"crypto/rand"
	"sync"
	"sync/atomic"
	"time"

	"flotilla/internal/worker/engine"
)

// epoch is a part of the engine's prefix cache, set apart by a salt. An engine that fetches a ticket's blocks
// after their lease gets those of other prompts, and caches them as this one's. So every fetch must be seen to
// end before its deadline, or else its whole epoch is doubted, and never used again.
type epoch struct {
	salt    string
	doubted context.Context
	doubt   context.CancelFunc

	// splits counts the requests that are between asking for a prefill and the end of its fetch.
	splits atomic.Int64

	mu      sync.Mutex // guards fetches
	fetches map[*time.Time]struct{}
}

func newEpoch() *epoch {
	e := &epoch{salt: rand.Text(), fetches: map[*time.Time]struct{}{}}
	e.doubted, e.doubt = context.WithCancel(context.Background())
	return e
}

// expect notes a fetch. The caller calls end once the engine is done with its ticket, and isSound has been asked.
func (e *epoch) expect(deadline time.Time) (end func()) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.fetches[&deadline] = struct{}{}
	timer := time.AfterFunc(time.Until(deadline), e.doubt)
	return func() {
		timer.Stop()
		e.mu.Lock()
		defer e.mu.Unlock()
		delete(e.fetches, &deadline)
	}
}

// isSound reports whether all that the engine has cached under the salt until now is right. It does not
// rely on the timers, which a process that was frozen may run after its other work.
func (e *epoch) isSound(now time.Time) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	for deadline := range e.fetches {
		if timeLeft(*deadline, now) <= 0 {
			e.doubt()
		}
	}
	return e.doubted.Err() == nil
}

// timeLeft goes by both clocks, since the monotonic one stands still in a machine that is suspended.
func timeLeft(deadline, now time.Time) time.Duration {
	return min(deadline.Sub(now), deadline.Round(0).Sub(now.Round(0)))
}

// epochs are those of one engine, in one run of its worker. The first is new too, since an earlier run may have died during a fetch.
type epochs struct {
	mu        sync.Mutex // guards all
	last      *epoch
	abandoned int
}

// epochsOf returns those that all ranks and all detections of an engine share.
func epochsOf(client *engine.Client) *epochs {
	type key struct{}
	kept, _ := client.Kept().LoadOrStore(key{}, &epochs{last: newEpoch()})
	return kept.(*epochs)
}

func (s *epochs) advance() (*epoch, int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.last.doubted.Err() != nil {
		s.last, s.abandoned = newEpoch(), s.abandoned+1
	}
	return s.last, s.abandoned
}

func (s *epochs) current() *epoch {
	current, _ := s.advance()
	return current
}

// doubtOpenSplits doubts the current epoch if the engine may yet fetch a cache that has been asked for.
func (s *epochs) doubtOpenSplits() {
	if current := s.current(); current.splits.Load() > 0 {
		current.doubt()
	}
}

// count returns how many have been doubted.
func (s *epochs) count() int {
	_, abandoned := s.advance()
	return abandoned
}
