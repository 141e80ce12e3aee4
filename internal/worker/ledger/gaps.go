package ledger

import (
	"time"

	"flotilla/internal/worker/engine"
)

// gapMeter tells how long a sequence takes for a token, from the engine's count of tokens
// between two readings. That shows a slow engine long before it has finished an answer.
type gapMeter struct {
	gap time.Duration // 0 while it is unknown

	output *float64 // the engine's count at the last reading
	// inFlight is the time of all sequences from then until countedTo, and most is the most of them at once.
	inFlight  time.Duration
	most      int
	countedTo time.Time
}

// advance is called before each change of the sequences in flight.
func (m *gapMeter) advance(sequences int, now time.Time) {
	if sequences > 0 {
		m.inFlight += time.Duration(sequences) * now.Sub(m.countedTo)
	}
	m.most, m.countedTo = max(m.most, sequences), now
}

func (m *gapMeter) read(load *engine.Load, sequences int, now time.Time) {
	m.advance(sequences, now)
	next := gapMeter{countedTo: now}
	if load != nil {
		next.output = load.OutputTokens
	}
	if m.output != nil && next.output != nil && m.most > 0 {
		stepping := 1.0 // the share of the sequences that are not in the engine's queue
		if running := max(load.Running, 1); load.Waiting > 0 {
			stepping = float64(running) / float64(running+load.Waiting)
		}
		// Sequences without a token yet are taken to get one now.
		next.gap = time.Duration(stepping * float64(m.inFlight) / max(*next.output-*m.output, stepping*float64(m.most)))
	}
	*m = next
}
