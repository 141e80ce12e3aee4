package arena

import (
	"errors"
	"math"
	"slices"
)

// ErrOffScale says that a router keeps its target at every load that is tried, or at none.
var ErrOffScale = errors.New("the capacity is under 25% or over 300% of sustained_rate: correct that in the suite")

// rungs are the loads that a search may try. They are fixed, and have the usual
// levels among them, so that a search finds most of its runs already made.
var rungs = []float64{0.25, 0.35, 0.5, 0.7, 0.85, 1, 1.15, 1.3, 1.5, 1.75, 2, 2.5, 3}

// Capacity is the highest rate at which a router keeps a scenario's target, for one seed.
type Capacity struct {
	// Rate is in requests a second, at full size.
	Rate float64
	// Kept and Missed are the runs on either side of it.
	Kept, Missed Record
}

// FindCapacity steps up or down from the sustained rate until one run keeps the
// target and its neighbour misses it.
func FindCapacity(run func(Load) (Record, error)) (Capacity, error) {
	var kept, missed *Record
	for rung := slices.Index(rungs, 1); kept == nil || missed == nil; {
		if rung < 0 || rung == len(rungs) {
			return Capacity{}, ErrOffScale
		}
		record, err := run(Load{Steady: rungs[rung]})
		switch {
		case err != nil:
			return Capacity{}, err
		case record.strain() <= 1:
			kept, rung = &record, rung+1
		default:
			missed, rung = &record, rung-1
		}
	}
	// Near saturation latency grows by a like factor with each step of rate, so the
	// line is drawn through its logarithm. After a run with failures the kept rate stands.
	share := -math.Log(kept.strain()) / math.Log(missed.strain()/kept.strain())
	return Capacity{Rate: kept.Trial.Rate() + share*(missed.Trial.Rate()-kept.Trial.Rate()), Kept: *kept, Missed: *missed}, nil
}

func (r Record) strain() float64 { return r.Trial.Scenario.Target.Strain(r.Trial.FullSize(r.Result)) }
