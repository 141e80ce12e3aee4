package balance

import (
	"time"

	"flotilla/internal/protocol"
)

const (
	// failuresToDistrust is how many calls in a row must fail.
	failuresToDistrust = 3
	firstRest          = time.Second
	longestRest        = 16 * time.Second
)

// trust keeps a worker that fails every request quickly from attracting traffic
// by looking idle. A distrusted worker is rested, which only means that others
// are preferred. After each rest it gets one request, and a success restores it.
type trust struct {
	failures  int           // in a row
	rest      time.Duration // the length of the current rest; 0 while trusted
	restUntil time.Time
}

func (t *trust) resting(now time.Time) bool { return now.Before(t.restUntil) }

// noteSent starts the next, longer rest of a distrusted worker, which makes this
// request its only trial.
func (t *trust) noteSent(now time.Time) {
	if t.rest > 0 && !t.resting(now) {
		t.rest = min(2*t.rest, longestRest)
		t.restUntil = now.Add(t.rest)
	}
}

// noteOutcome ignores whatever says nothing about the engine, such as a client's error.
func (t *trust) noteOutcome(outcome protocol.Outcome, now time.Time) {
	switch outcome {
	case protocol.OutcomeServed:
		*t = trust{}
	case protocol.OutcomeFailed, protocol.OutcomeCrashed, protocol.OutcomeBusy:
		if t.failures++; t.failures == failuresToDistrust {
			t.rest, t.restUntil = firstRest, now.Add(firstRest)
		}
	}
}
