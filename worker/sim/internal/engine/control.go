package engine

import "slices"

// AbortAll ends every sequence at once, and returns how many there were.
func (e *Engine) AbortAll() (count int) {
	e.change(func(s *scheduler) {
		for _, seq := range slices.Concat(s.running, s.receiving, s.waiting) {
			s.end(seq, Aborted)
			count++
		}
	})
	return count
}

// Flush forgets every stored prefix. Unless forced, it refuses while a sequence or a lease holds blocks.
func (e *Engine) Flush(forced bool) (done bool) {
	e.change(func(s *scheduler) {
		if done = forced || s.cache.used == 0; !done {
			return
		}
		for _, b := range s.cache.byHash {
			if b.named = false; b.refs == 0 {
				s.cache.unlink(b)
			}
		}
		clear(s.cache.byHash)
	})
	return done
}
