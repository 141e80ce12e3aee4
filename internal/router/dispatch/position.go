package dispatch

import (
	"sync/atomic"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/jsonedit"
)

// Position is where a stream of Responses stands for its client. It may be read while the job runs.
type Position struct {
	response atomic.Pointer[jsonedit.Value]
	next     atomic.Int64
}

// Get returns protocol.Progress's Response, which is "" until one has been created, and its NextSequence.
func (p *Position) Get() (response jsonedit.Value, nextSequence int) {
	if created := p.response.Load(); created != nil {
		response = *created
	}
	return response, int(p.next.Load())
}

// Advance takes the progress of an event that the sink has had.
func (p *Position) Advance(progress *protocol.Progress) {
	if progress.NextSequence > 0 {
		p.next.Store(int64(progress.NextSequence))
	}
	if len(progress.Response) > 0 {
		p.response.Store(new(jsonedit.Value(progress.Response)))
	}
}
