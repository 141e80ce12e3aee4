package ledger

import (
	"time"

	"flotilla/internal/worker/engine"
)

// longestDoubt is how long sequences that have not each had a token are not taken for running. By
// then the routers have seen how this engine compares with the others, before it gets more.
const longestDoubt = time.Second

// gapMeter tells how long a sequence takes for a token, from the engine's count of tokens
// between two readings. That shows a slow engine long before it has finished an answer.
type gapMeter struct {
	gap time.Duration // 0 while it is unknown
	// open says that the sequences have not each had a token, and so gap is only how long they have waited.
	open bool

	// output is the engine's count at the last reading that showed a whole step. inFlight is the
	// time of all sequences from then until countedTo, and most is the most of them at once.
	output    *float64
	inFlight  time.Duration
	most      int
	countedTo time.Time
	ended     bool // a call has since the last reading
}

// doubtful reports whether the sequences are new, and have not each had a token.
func (m *gapMeter) doubtful() bool { return m.open && m.gap < longestDoubt }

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
		tokens, oneEach := *next.output-*m.output, stepping*float64(m.most)
		next.gap = time.Duration(stepping * float64(m.inFlight) / max(tokens, oneEach))
		// A call that ends is progress too, on an engine that generates nothing.
		if tokens >= 0 && tokens < oneEach && !m.ended {
			next.output, next.inFlight, next.most, next.open = m.output, m.inFlight, m.most, true
		}
	}
	*m = next
}
