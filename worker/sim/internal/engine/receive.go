package engine

import (
	"slices"
	"time"
)

// Wanted yields once, when a Remote sequence has been given room, how many blocks of its
// prompt are not cached here. Unless that is 0, the sequence waits for Deliver or Undelivered.
func (j *Job) Wanted(index int) <-chan int { return j.seqs[index].wanted }

// Deliver gives a sequence the blocks that it wanted. Like vLLM, the engine takes whatever comes: if that
// is not the sequence's prompt, its text is wrong, and so is that of all who find its blocks in the cache.
func (j *Job) Deliver(index int, content Content) {
	j.engine.change(func(s *scheduler) {
		seq := j.seqs[index]
		if seq.ended() {
			return
		}
		if content != seq.content() {
			seq.spoil(seq.hash | 1)
			s.totals.WrongTransfers++
		}
		s.totals.Transfers++
		seq.Remote, seq.result.Received = false, len(seq.Prompt)-seq.computed
		s.advance(seq, len(seq.Prompt))
		seq.computed = min(seq.computed, seq.length()-1) // the last token is always computed
	})
}

// Undelivered tells a sequence that its blocks will not come. It computes them, or ends as Failed.
func (j *Job) Undelivered(index int, recompute bool) {
	j.engine.change(func(s *scheduler) {
		seq := j.seqs[index]
		s.totals.FailedTransfers++
		if seq.Remote = false; !recompute {
			s.end(seq, Failed)
		}
	})
}

// HoldRemote keeps Remote sequences in the queue, where others overtake them, or lets them go on.
func (e *Engine) HoldRemote(held bool) {
	e.change(func(s *scheduler) { s.holdsRemote = held })
}

// ask has the blocks of a Remote sequence fetched, and reports whether it must wait for them.
func (s *scheduler) ask(seq *sequence) bool {
	missing := 0
	if seq.Remote = seq.computed < len(seq.Prompt); seq.Remote {
		missing = blocksFor(len(seq.Prompt)) - seq.computed/BlockSize
	}
	seq.wanted <- missing
	return seq.Remote
}

// requeueReceived puts the sequences whose transfers have ended at the head of the queue.
// They hold blocks, so one that waits for room must never stand before them.
func (s *scheduler) requeueReceived() {
	var received []*sequence
	for _, queue := range []*[]*sequence{&s.waiting, &s.receiving} {
		*queue = slices.DeleteFunc(*queue, func(seq *sequence) bool {
			ready := seq.blocks != nil && !seq.Remote
			if ready {
				received = append(received, seq)
			}
			return ready
		})
	}
	s.waiting = slices.Insert(s.waiting, 0, received...)
}

// schedule moves a sequence that has its blocks to the running ones.
func (s *scheduler) schedule(seq *sequence, now time.Time) {
	if s.running = append(s.running, seq); seq.result.Scheduled.IsZero() {
		seq.result.Scheduled = now
	}
}
