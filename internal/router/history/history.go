// Package history remembers a router's recent past for its status page: finished
// requests, changes of the fleet, and samples of its load. It keeps no text of a
// prompt or an answer, and its size does not depend on the traffic.
//
// Its types are also the JSON of GET /status. Throughout, nil means that nothing
// measured the figure.
package history

import (
	"sync"
	"time"

	"flotilla/internal/router/fleet"
)

const (
	keptRequests    = 50
	keptEvents      = 100
	keptSamples     = 300
	keptFirstTokens = 1024
)

// Recorder is safe for concurrent use.
type Recorder struct {
	view *fleet.View // the last that Follow was given, and Follow's alone

	// mu guards the rest. Every request takes it once, so nothing slow happens under it.
	mu       sync.Mutex
	requests ring[request]
	// troubled keeps those that were retried or went wrong, which a busy router
	// would push out of requests before anyone saw them.
	troubled    ring[request]
	events      ring[Event]
	samples     ring[Sample]
	latest      Sample
	firstTokens ring[firstToken]
	totals      totals
	transfers   transfers
	tallies     map[string]*tally // by the names in view
}

// New returns a recorder with no past.
func New() *Recorder {
	return &Recorder{
		view:     &fleet.View{},
		requests: newRing[request](keptRequests), troubled: newRing[request](keptRequests),
		events: newRing[Event](keptEvents), samples: newRing[Sample](keptSamples),
		firstTokens: newRing[firstToken](keptFirstTokens), tallies: map[string]*tally{},
		transfers: transfers{times: newRing[time.Duration](keptTransferTimes)},
	}
}

// Time is a Unix time in seconds.
type Time float64

// TimeOf returns a time to the millisecond.
func TimeOf(t time.Time) Time { return Time(t.UnixMilli()) / 1000 }

func millis(d time.Duration) float64 { return float64(d.Microseconds()) / 1000 }
