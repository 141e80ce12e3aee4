package worker

import (
	"errors"
	"math"
	"net/http"
	"runtime/debug"
	"sync"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/apierror"
	"flotilla/internal/protocol/link"
)

// bodies counts the large bodies that the workers of this process hold. Routers bound
// what they send by their own memory, which may be far more than a worker has.
var bodies struct {
	sync.Mutex
	held int64
}

var memoryLimit = sync.OnceValue(func() int64 { return debug.SetMemoryLimit(-1) })

// boundBodies has a call turned back before its body takes more of Go's memory limit than is safe,
// if there is one. A body is copied on its way to the engine, so all together get a third of
// the limit. One that is alone gets three quarters, with its compressed form.
func boundBodies(stream *link.Stream) (release func()) {
	limit := memoryLimit()
	if limit == math.MaxInt64 {
		return func() {}
	}
	var own int64
	take := func(bytes int64) *protocol.End {
		bodies.Lock()
		defer bodies.Unlock()
		switch {
		case own+bytes > limit/4*3:
			return protocol.EndWith(protocol.OutcomeDeclined, apierror.New(http.StatusRequestEntityTooLarge,
				"The request is too large for the worker's memory limit of %d bytes, which comes of its ulimit or GOMEMLIMIT.", limit))
		case bodies.held > own && bodies.held+bytes > limit/3:
			return protocol.EndWith(protocol.OutcomeFull, apierror.New(http.StatusServiceUnavailable, "The worker has no memory left for this request.").Because(apierror.ReasonMemoryFull))
		}
		bodies.held, own = bodies.held+bytes, own+bytes
		return nil
	}
	stream.Reserve = func(bytes int) error {
		if end := take(int64(bytes)); end != nil {
			_ = stream.Send(protocol.KindEnd, end.Encode()) // it fails only if nobody waits for it
			return errNoMemory
		}
		return nil
	}
	return func() {
		bodies.Lock()
		defer bodies.Unlock()
		bodies.held -= own
	}
}

var errNoMemory = errors.New("no memory for the body")
