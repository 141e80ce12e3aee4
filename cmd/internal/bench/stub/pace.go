package stub

import "time"

// Pace says how fast an engine answers. It travels in the prompt as a letter, which every
// router passes on unchanged.
type Pace byte

// The paces, beside those of Stepped.
const (
	Instant Pace = 'i'
	// Held streams get one token and then stay open.
	Held Pace = 'h'
)

// Speed is one of the times between a stream's tokens.
type Speed int

// The speeds.
const (
	Every5ms Speed = iota
	Every20ms
	Every80ms
)

// Phase says which streams get their tokens together.
type Phase int

const (
	// OutOfPhase engines each step all their streams, at times of their own, as real ones do.
	OutOfPhase Phase = iota
	// InPhase engines all step at once.
	InPhase
	// Scattered streams each have a time of their own, as if no two shared an engine.
	Scattered
	phases
)

// Stepped returns the pace of streams that get a token at each step.
func Stepped(speed Speed, phase Phase) Pace { return Pace('A' + int(speed)*int(phases) + int(phase)) }

func (p Pace) stepped() bool { return p >= 'A' && p <= Stepped(Every80ms, Scattered) }
func (p Pace) phase() Phase  { return Phase(p-'A') % phases }

// Period returns the time between the steps of a Stepped pace.
func (p Pace) Period() time.Duration {
	return [...]time.Duration{Every5ms: 5, Every20ms: 20, Every80ms: 80}[Speed(p-'A')/Speed(phases)] * time.Millisecond
}
