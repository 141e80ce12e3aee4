package worker

import (
	"context"
	"sync"
	"sync/atomic"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/worker/engine"
	"flotilla/internal/worker/resume"
)

// standing says what it would take to move a call to another worker.
//
//	unbegun -> resumable -> tied
//	unbegun or resumable -> handedOver
type standing = int32

const (
	unbegun   standing = iota // the client has nothing, so it can start again
	resumable                 // the router has what another worker needs to go on
	tied                      // only this worker can finish it
	handedOver
)

// fate is how a call ended for its client, as far as a drain cares.
type fate int

const (
	kept fate = iota // it was answered, went on elsewhere, or its client left
	lost
	untraced
)

// heldCall is a call on the roster.
type heldCall struct {
	router   string
	request  *protocol.Request
	route    protocol.Route
	standing atomic.Int32
	// lost is set if a goroutine reads the call's stream. It tells of KindLost with nil, or else why the stream ended.
	lost <-chan error
	// ticket is the end of a prefill that was served, without its body.
	ticket *protocol.End

	// roster.mu guards the rest.
	running *engineCall // nil unless the engine has the call
	// stranded says that its router has been asked about it, and it has had to stay.
	stranded bool
	// mayRestart and mayResume are what its body allows, once that has been read for an offer.
	bodyRead, mayRestart, mayResume bool
}

// engineCall is a call as its engine has it.
type engineCall struct {
	body    []byte
	resumer engine.Resumer
	cut     context.CancelCauseFunc
}

// maySend follows what the router is sent. It reports false once the call has been handed
// over, since a further event could make it one that the successor cannot take.
func (c *heldCall) maySend(kind protocol.Kind, message []byte) bool {
	was := c.standing.Load()
	if was == tied || was == handedOver {
		return was == tied
	}
	next := was
	switch kind {
	case protocol.KindNewWeights:
		next = tied
	case protocol.KindEvent, protocol.KindTokens:
		event, _ := protocol.DecodeEvent(message) // it is our own
		if opens := was == unbegun && len(event.Data) > 0; opens && len(event.Delta) == 0 || resume.IsOpaque(event.Delta) {
			next = tied
		} else if opens {
			next = resumable
		}
	}
	return next == was || c.standing.CompareAndSwap(was, next) || c.maySend(kind, message)
}

// offer returns what a successor would need, or false if none will do. It runs under roster.mu.
func (c *heldCall) offer(now standing) (protocol.Offer, bool) {
	if c.running == nil || now == tied || now == handedOver || c.request.PrefillOnly || c.route.Dialect == protocol.DialectStoredResponse {
		return protocol.Offer{}, false
	}
	offer := protocol.Offer{Model: c.request.Model, Route: c.route, Limit: c.request.Limit, Begun: now == resumable}
	// The client of a split stream may have output from the other parts.
	if offer.Begun || c.request.KeepsWeights || c.request.Work.Streamed && c.request.Part != nil {
		offer.Weights = c.request.Weights
	}
	if !c.bodyRead {
		c.bodyRead, c.mayRestart = true, true
		if body, err := jsonedit.Parse(c.running.body); err == nil && c.route.Dialect.Generates() {
			c.mayRestart = c.route.Dialect != protocol.DialectResponses || !body.Get("previous_response_id").IsSet()
			c.mayResume = c.mayRestart && !resume.IsDoubtful(c.running.resumer, c.route.Dialect, body)
		}
	}
	return offer, offer.Begun && c.mayResume || !offer.Begun && c.mayRestart
}

// roster knows a worker's calls, and what becomes of them once it takes no more. It is safe for concurrent use.
type roster struct {
	// onChange is told, without the lock, whenever remainder may have changed.
	onChange func()
	emptied  chan struct{} // is closed once the roster is closed and has no call

	mu               sync.Mutex // guards the rest
	calls            map[*heldCall]struct{}
	cordoned, closed bool
	lost, untraced   int
}

func newRoster(onChange func()) *roster {
	return &roster{onChange: onChange, emptied: make(chan struct{}), calls: map[*heldCall]struct{}{}}
}

// add leaves a call that comes after close off the roster.
func (r *roster) add(router string, request *protocol.Request, route protocol.Route) *heldCall {
	call := &heldCall{router: router, request: request, route: route}
	if request.Resumes {
		call.standing.Store(resumable)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.closed {
		r.calls[call] = struct{}{}
	}
	return call
}

// setRunning is given nil when the engine is done with the call.
func (r *roster) setRunning(call *heldCall, running *engineCall) {
	r.mu.Lock()
	defer r.mu.Unlock()
	call.running = running
}

// follows reports whether the call's fate will be counted.
func (r *roster) follows(call *heldCall) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	_, listed := r.calls[call]
	return listed && (r.cordoned || r.closed)
}

func (r *roster) remove(call *heldCall, end fate) {
	r.mu.Lock()
	_, listed := r.calls[call]
	delete(r.calls, call)
	counts := listed && (r.cordoned || r.closed)
	switch {
	case counts && end == lost:
		r.lost++
	case counts && end == untraced:
		r.untraced++
	}
	if listed && r.closed && len(r.calls) == 0 {
		close(r.emptied)
	}
	r.mu.Unlock()
	if counts {
		r.onChange()
	}
}

func (r *roster) setCordoned(cordoned bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.cordoned = cordoned; !cordoned && !r.closed {
		r.lost, r.untraced = 0, 0
	}
}

// close is called once, when no further call will be admitted.
func (r *roster) close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed = true; len(r.calls) == 0 {
		close(r.emptied)
	}
}

func (r *roster) remainder() protocol.Remainder {
	r.mu.Lock()
	defer r.mu.Unlock()
	return protocol.Remainder{Running: len(r.calls), Lost: r.lost, Untraced: r.untraced}
}

// stranded counts the calls that could not be handed over.
func (r *roster) stranded() (count int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for call := range r.calls {
		if call.stranded {
			count++
		}
	}
	return count
}

// handOver cuts each call of a router for which hasSuccessor is true. That is asked once for each kind of call, and may block.
func (r *roster) handOver(router string, hasSuccessor func(offer []byte) bool) (count int) {
	type candidate struct {
		call *heldCall
		was  standing
		cut  context.CancelCauseFunc
	}
	kinds := map[string][]candidate{}
	var seen []*heldCall
	r.mu.Lock()
	for call := range r.calls {
		if call.router != router {
			continue
		}
		seen = append(seen, call)
		was := call.standing.Load()
		if offer, movable := call.offer(was); movable {
			kind := string(protocol.Encode(&offer))
			kinds[kind] = append(kinds[kind], candidate{call, was, call.running.cut})
		}
	}
	r.mu.Unlock()
	for offer, candidates := range kinds {
		if !hasSuccessor([]byte(offer)) {
			continue
		}
		for _, c := range candidates {
			if c.call.standing.CompareAndSwap(c.was, handedOver) { // or else the offer no longer describes it
				c.cut(errDrained)
				count++
			}
		}
	}
	r.mu.Lock()
	for _, call := range seen {
		call.stranded = call.standing.Load() != handedOver
	}
	r.mu.Unlock()
	r.onChange()
	return count
}
