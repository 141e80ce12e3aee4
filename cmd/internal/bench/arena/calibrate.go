package arena

import (
	"flotilla/cmd/internal/bench/replay"
)

// SustainedRate finds the highest full-size rate at which any of the routers
// keeps the scenario's target, starting from the rate on file. The trial gives
// the fleet, scenario and seed; run is Arena.Run, or a wrapper of it.
func SustainedRate(t Trial, routers []Router, precision float64, run func(Trial) (replay.Result, error)) (float64, error) {
	return replay.HighestRate(t.Scenario.SustainedRate, precision, func(rate float64) (bool, error) {
		for i, router := range routers {
			t.Router, t.Rate = router, rate
			result, err := run(t)
			if err != nil {
				return false, err
			}
			if t.Scenario.Target.KeptBy(t.FullSize(result)) {
				// Every later rate is higher, so those that missed this one are out.
				routers = routers[i:]
				return true, nil
			}
		}
		return false, nil
	})
}

// FullSize puts a result's latencies on the clock of the full-size system.
func (t Trial) FullSize(r replay.Result) replay.Result {
	for _, l := range []*replay.Latency{&r.FirstToken, &r.EndToEnd, &r.Lateness} {
		for _, seconds := range []*float64{&l.Mean, &l.P50, &l.P99} {
			*seconds *= t.Scenario.Scale.Speedup
		}
	}
	return r
}
