package stub

import (
	"context"
	"sync"
	"time"
)

// stepper gives all its streams their next token together, as an engine's batch does.
type stepper struct {
	mu      sync.Mutex // held for a whole step
	streams map[*stream]struct{}
}

func (p *stepper) run(ctx context.Context, phase time.Duration) {
	time.Sleep(phase)
	steps := time.NewTicker(Step)
	defer steps.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-steps.C:
			p.step()
		}
	}
}

func (p *stepper) step() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for s := range p.streams {
		if !s.next() {
			delete(p.streams, s)
			close(s.finished)
		}
	}
}

// follow returns when the stream has had its last token or ctx has ended.
func (p *stepper) follow(ctx context.Context, s *stream) {
	s.finished = make(chan struct{})
	p.mu.Lock()
	p.streams[s] = struct{}{}
	p.mu.Unlock()
	select {
	case <-s.finished:
	case <-ctx.Done():
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.streams, s)
	}
}
