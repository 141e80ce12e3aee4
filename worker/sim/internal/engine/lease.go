package engine

import "time"

// Content identifies what the blocks of a prompt hold. The zero Content is rubbish, and fits no prompt.
type Content struct {
	Hash   uint64 // of the tokens, the weights, and any harm that they have come to
	Blocks int
}

// lease keeps the blocks of an ended sequence for another engine to read.
type lease struct {
	blocks  []*block
	content Content
	ends    time.Time
	claimed bool
}

// Claim begins a read of the blocks that are kept under a name. Only one read of a lease finds anything.
func (e *Engine) Claim(name string) (first bool) {
	e.change(func(s *scheduler) {
		if l := s.leases[name]; l != nil {
			first, l.claimed = !l.claimed, true
		}
	})
	return first
}

// Release ends a lease, and returns what its blocks held until now.
func (e *Engine) Release(name string) (content Content) {
	e.change(func(s *scheduler) {
		s.expire(time.Now())
		if l := s.leases[name]; l != nil {
			content = l.content
			s.endLease(name)
		} else {
			s.totals.LateReleases++
		}
	})
	return content
}

// Renew makes a lease last for at least two thirds of its length from now, as vLLM does.
func (e *Engine) Renew(name string) {
	e.change(func(s *scheduler) {
		now := time.Now()
		s.expire(now)
		if l, ends := s.leases[name], now.Add(s.limits.Lease*2/3); l != nil {
			if s.totals.Renewals++; ends.After(l.ends) {
				l.ends = ends
			}
		}
	})
}

// ExpireLeases ends every lease as if its time were up.
func (e *Engine) ExpireLeases() {
	e.change(func(s *scheduler) { s.expire(time.Now().Add(s.limits.Lease)) })
}

// keep moves the blocks of a sequence that has just ended to a lease.
func (s *scheduler) keep(seq *sequence, now time.Time) {
	content := seq.content()
	content.Hash ^= seq.harm
	content.Blocks = len(seq.blocks)
	s.leases[seq.Keep] = &lease{blocks: seq.blocks, content: content, ends: now.Add(s.limits.Lease)}
	seq.blocks, seq.result.Kept = nil, content.Blocks
}

// expire ends the leases whose time is up, and returns when the next one is, or the zero time.
func (s *scheduler) expire(now time.Time) (next time.Time) {
	for name, l := range s.leases {
		switch {
		case !l.ends.After(now):
			s.endLease(name)
			s.totals.ExpiredLeases++
		case next.IsZero() || l.ends.Before(next):
			next = l.ends
		}
	}
	return next
}

func (s *scheduler) endLease(name string) {
	s.cache.release(s.leases[name].blocks)
	delete(s.leases, name)
}
