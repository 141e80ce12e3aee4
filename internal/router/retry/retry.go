// Package retry decides what follows an attempt. It does no I/O and reads no clock.
package retry

import (
	"cmp"
	"net/http"
	"slices"
	"time"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/apierror"
)

const (
	// CoolOff is the length of a Wait. By its end the fleet's view shows whether a worker
	// that could not take a call is still there.
	CoolOff = 250 * time.Millisecond
	// unsafeTriesPerKind is how many workers of one kind are asked to continue a stream. One may
	// fail by chance, as when it repeats the answer differently, but two speak for the rest.
	unsafeTriesPerKind = 2
)

// History is what earlier attempts mean for the next. It starts with only its first fields set.
type History struct {
	// MaxFailures bounds the attempts that fail.
	MaxFailures int
	// MaxWait bounds the Waits in a row while workers keep the call from their engines.
	MaxWait time.Duration
	// Split says that the call is one of several, all of which are lost if it is.
	Split bool

	// Failures counts the attempts that failed. Crashes counts those in which something went down.
	Failures, Crashes int

	// Start ids: of workers that are out for good, out until the next Wait, and back since.
	barred, cooling, cooled []string
	unsafeKinds             []string // one for each worker that could not continue the stream
	// last is the end that best tells why the call is not served, and conclusive says that
	// it stands unless another worker is ready to ask.
	last       *protocol.End
	conclusive bool
	waited     time.Duration
}

// Advice is what the next attempt should keep away from.
type Advice struct {
	// Barred workers must not serve it, and Disfavoured ones only if no other is ready.
	Barred, Disfavoured           []string
	BarredKinds, DisfavouredKinds []string
	// Patient says that it should wait for a worker if none is ready.
	Patient bool
}

// Advice returns the terms of the next attempt.
func (h History) Advice() Advice {
	advice := Advice{
		Barred: slices.Concat(h.barred, h.cooling), Disfavoured: h.cooled, DisfavouredKinds: h.unsafeKinds,
		Patient: !h.conclusive && len(h.cooling) == 0,
	}
	tries := map[string]int{}
	for _, kind := range h.unsafeKinds {
		if tries[kind]++; tries[kind] == unsafeTriesPerKind {
			advice.BarredKinds = append(advice.BarredKinds, kind)
		}
	}
	return advice
}

// Source says who ended an attempt.
type Source int

const (
	// Worker is one that was given the call.
	Worker Source = iota
	// Queue turned the call away, because workers were there but had no room.
	Queue
	// NoWorker means that none was ready, for as long as the Advice allowed.
	NoWorker
	// NoFit means that workers are ready, but that none of the fleet fits.
	NoFit
	// OtherWeights is NoFit where they would, but for their weights.
	OtherWeights
)

// End is how an attempt ended.
type End struct {
	Source Source
	// Reply is what the client would be told.
	Reply *protocol.End

	// The rest is set if the source is a worker.

	StartID, Kind string
	// Partner is the start id of a worker that was to prefill and may share the blame, or "".
	Partner string
	// Relayed says that the client has some of the answer, and Resumable that another worker could go on from there.
	Relayed, Resumable bool
	// Reweighted says that the engine's weights changed during the attempt.
	Reweighted bool
	// RoomForOthers says that a worker that is full may be so for this call alone.
	RoomForOthers bool
	// Overdue says that the call has waited for an engine for as long as it may.
	Overdue bool
}

// Verdict is what to do next.
type Verdict int

const (
	// Stop gives the client the decision's Reply.
	Stop Verdict = iota
	// Again makes another attempt at once.
	Again
	// Wait makes one after CoolOff.
	Wait
)

// Decision is what follows an attempt.
type Decision struct {
	Verdict Verdict
	Reply   *protocol.End // for Stop
	History History       // for the others
}

// Next decides what follows an attempt. It leaves its arguments as they are.
func Next(h History, end End) Decision {
	if end.Source != Worker {
		return h.afterNoWorker(end)
	}
	switch outcome := end.Reply.Outcome; {
	case outcome == protocol.OutcomeServed, outcome == protocol.OutcomeRefused:
		return Decision{Reply: end.Reply}
	case !ReachedEngine(outcome) && end.Overdue && (h.last != nil || end.RoomForOthers):
		return Decision{Reply: h.explain(end.Reply)}
	case outcome == protocol.OutcomeFull && end.RoomForOthers:
		h.cooled = union(h.cooled, []string{end.StartID})
		return Decision{Verdict: Wait, History: h}
	case outcome == protocol.OutcomeFull: // the balancer now knows that it is
		return Decision{Verdict: Again, History: h}
	}
	if end.Reply.Outcome != protocol.OutcomeOutgrown { // its length keeps the call from that worker
		h = h.with(end)
	}
	switch {
	case h.Failures >= h.MaxFailures, end.Relayed && !end.Resumable:
		return Decision{Reply: end.Reply}
	case end.Relayed && end.Reweighted:
		return Decision{Reply: NotContinued("its engine's weights changed while it ran")}
	}
	return Decision{Verdict: Again, History: h}
}

// ReachedEngine reports whether a call with this outcome ended its wait. Being turned back by workers is part of that.
func ReachedEngine(outcome protocol.Outcome) bool {
	return outcome != protocol.OutcomeFull && outcome != protocol.OutcomeDeclined
}

// with books an attempt that was not served.
func (h History) with(end End) History {
	reply, forGood := end.Reply, false
	switch reply.Outcome {
	case protocol.OutcomeHandedOver:
	case protocol.OutcomeDeclined:
		forGood = reply.Status != http.StatusServiceUnavailable // its engine lacks the route, or cannot show its weights
	case protocol.OutcomeUnsafe:
		// It is no failure, since another kind of worker may have a better method.
		h.unsafeKinds, forGood = adding(h.unsafeKinds, end.Kind), true
	case protocol.OutcomeCrashed:
		h.Failures, h.Crashes = h.Failures+1, h.Crashes+1
	default:
		// An engine would give the same answer again, unless it was its connection that broke.
		// It is asked all the same if there is more to save: a stream, or the other sequences.
		h.Failures, forGood = h.Failures+1, reply.Status != http.StatusBadGateway && !end.Relayed && !h.Split
	}
	if end.Partner != "" {
		h.cooled, forGood = union(h.cooled, []string{end.Partner}), false
	}
	if forGood {
		h.barred = adding(h.barred, end.StartID)
	} else {
		h.cooling = adding(h.cooling, end.StartID)
	}
	if ReachedEngine(reply.Outcome) {
		h.last, h.conclusive, h.waited = reply, forGood, 0
	} else {
		h.last = h.explain(reply)
	}
	return h
}

func (h History) afterNoWorker(end End) Decision {
	switch {
	case end.Source != Queue && len(h.cooling) > 0 && h.waited < h.MaxWait:
		h.cooled = union(h.cooled, h.cooling)
		h.cooling, h.waited = nil, h.waited+CoolOff
		return Decision{Verdict: Wait, History: h}
	case end.Source == OtherWeights && (!h.conclusive || h.last.Outcome == protocol.OutcomeUnsafe):
		return Decision{Reply: end.Reply}
	case end.Source == NoFit && len(h.cooling) == 0:
		return Decision{Reply: cmp.Or(h.last, end.Reply)}
	}
	return Decision{Reply: h.explain(end.Reply)}
}

// explain prefers what an engine did to the news that none has been reached since.
func (h History) explain(unreached *protocol.End) *protocol.End {
	if h.last != nil && ReachedEngine(h.last.Outcome) {
		return h.last
	}
	return unreached
}

// adding does not write to the array of list, which an earlier History shares.
func adding(list []string, item string) []string { return append(slices.Clip(list), item) }

func union(a, b []string) []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(a, b))))
}

// NotContinued is the end of a cut stream that must not go on. The reason completes "because".
func NotContinued(reason string) *protocol.End {
	return protocol.EndWith(protocol.OutcomeUnsafe, apierror.New(http.StatusBadGateway,
		"The answer was cut off and cannot be continued safely, because %s. Send the request again.", reason))
}
