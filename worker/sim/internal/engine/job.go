package engine

import "math"

// NoPause lets a job's sequences run to their end.
const NoPause = math.MaxInt

// maxUnread is how many outputs may await a reader before its sequences stand
// still. Other jobs go on.
const maxUnread = 256

// Job is the sequences of one API request and their outputs, for one reader.
type Job struct {
	engine *Engine
	seqs   []*sequence
	ready  chan struct{}

	// Guarded by engine.mu.
	pauseAt int // tokens that each sequence may generate for now
	unread  []Output
}

// Ready signals that Take has outputs.
func (j *Job) Ready() <-chan struct{} { return j.ready }

// Take returns the outputs since the last call, in order. It takes over spare,
// which may be the previous result.
func (j *Job) Take(spare []Output) []Output {
	j.engine.mu.Lock()
	defer j.engine.mu.Unlock()
	if j.backedUp() {
		j.engine.wake()
	}
	outputs := j.unread
	j.unread = spare[:0]
	return outputs
}

// Resume lifts the pause that the job was submitted with.
func (j *Job) Resume() {
	j.engine.change(func(*scheduler) { j.pauseAt = NoPause })
}

// Abort ends every unfinished sequence at once, each with a last output.
func (j *Job) Abort() {
	j.engine.change(func(s *scheduler) {
		for _, seq := range j.seqs {
			s.end(seq, Aborted)
		}
	})
}

func (j *Job) backedUp() bool { return len(j.unread) >= maxUnread }

func (j *Job) push(out Output) {
	if j.unread = append(j.unread, out); len(j.unread) == 1 {
		signal(j.ready)
	}
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
