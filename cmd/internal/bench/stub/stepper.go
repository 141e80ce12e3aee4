package stub

import (
	"context"
	"math/rand/v2"
	"sync"
	"time"
)

// stepper gives all its streams their next token together, as an engine's batch does.
type stepper struct {
	// A step comes offset after each multiple of period, by the wall clock.
	period, offset time.Duration

	mu       sync.Mutex // held for a whole step
	streams  map[*stream]struct{}
	stepping bool
}

// newStepper returns one for an engine that has this share of a step as its phase.
func newStepper(pace Pace, share float64) *stepper {
	p := &stepper{period: pace.Period(), streams: map[*stream]struct{}{}}
	switch pace.phase() {
	case OutOfPhase:
		p.offset = time.Duration(share * float64(p.period))
	case Scattered:
		p.offset = rand.N(p.period)
	}
	return p
}

// run returns when no stream is left, so that a pace that is not in use costs nothing.
func (p *stepper) run() {
	for more := true; more; more = p.step() {
		time.Sleep(time.Until(time.Now().Add(-p.offset).Truncate(p.period).Add(p.period + p.offset)))
	}
}

func (p *stepper) step() (more bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for s := range p.streams {
		if !s.next() {
			delete(p.streams, s)
			close(s.finished)
		}
	}
	p.stepping = len(p.streams) > 0
	return p.stepping
}

// follow returns when the stream has had its last token or ctx has ended.
func (p *stepper) follow(ctx context.Context, s *stream) {
	s.finished = make(chan struct{})
	p.mu.Lock()
	if p.streams[s] = struct{}{}; !p.stepping {
		p.stepping = true
		go p.run()
	}
	p.mu.Unlock()
	select {
	case <-s.finished:
	case <-ctx.Done():
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.streams, s)
	}
}

func (e *engine) stepperFor(pace Pace) *stepper {
	fresh := newStepper(pace, e.phase)
	if pace.phase() == Scattered {
		return fresh
	}
	shared, _ := e.steppers.LoadOrStore(pace, fresh)
	return shared.(*stepper)
}
