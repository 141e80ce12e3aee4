package replay

import (
	"fmt"
	"math"
	"time"
)

// maxProbes ends a search whose target is kept at every rate, or at none.
const maxProbes = 12

// Target is the latency that a server must keep. A zero field sets no bound.
type Target struct {
	FirstTokenP99 time.Duration `json:"first_token_p99_ns" yaml:"first_token_p99"`
	EndToEndMean  time.Duration `json:"end_to_end_mean_ns" yaml:"end_to_end_mean"`
}

// KeptBy also requires that no request failed.
func (t Target) KeptBy(r Result) bool { return t.Strain(r) <= 1 }

// Strain is the largest ratio of a figure to its bound. It is infinite if a request failed.
func (t Target) Strain(r Result) float64 {
	if r.Measured == 0 || r.Errors > 0 {
		return math.Inf(1)
	}
	ratio := func(seconds float64, bound time.Duration) float64 {
		if bound == 0 {
			return 0
		}
		return seconds / bound.Seconds()
	}
	return max(ratio(r.FirstToken.P99, t.FirstTokenP99), ratio(r.EndToEnd.Mean, t.EndToEndMean))
}

// HighestRate returns a rate that was kept, within the factor 1 + precision of
// one that was not. It moves away from the guess in growing steps and then
// bisects, so a good guess takes two probes.
func HighestRate(guess, precision float64, keeps func(rate float64) (bool, error)) (float64, error) {
	kept, missed := 0.0, math.Inf(1)
	rate, step := guess, 1+precision
	for probe := 1; ; probe++ {
		ok, err := keeps(rate)
		switch {
		case err != nil:
			return 0, err
		case ok:
			kept = rate
		default:
			missed = rate
		}
		switch bracketed := kept > 0 && !math.IsInf(missed, 1); {
		case bracketed && missed/kept <= 1+precision*1.001: // allows for rounding
			return kept, nil
		case bracketed:
			rate = math.Sqrt(kept * missed)
		case probe == maxProbes && ok:
			return 0, fmt.Errorf("the target is still kept at %.3g requests/s: send more requests, or tighten it", rate)
		case probe == maxProbes:
			return 0, fmt.Errorf("the target is missed even at %.3g requests/s", rate)
		case ok:
			rate *= step
		default:
			rate /= step
		}
		step = min(step*step, 2)
	}
}
