package arena

import (
	"fmt"
	"time"

	"flotilla/cmd/internal/bench/replay"
	"flotilla/cmd/internal/bench/workload"
)

// A burst is the third quarter of a run's sessions, so the queue that it leaves has time to clear.
const burstFrom, burstTo = 0.5, 0.75

// Trial is one run's conditions.
type Trial struct {
	Fleet    Fleet    `json:"fleet"`
	Mockers  Mockers  `json:"dynamo_mockers,omitzero"`
	Scenario Scenario `json:"workload"`
	Router   Router   `json:"router"`
	Seed     uint64   `json:"seed"`
	Load     Load     `json:"load"`
}

// Load is what a run offers, in shares of its scenario's sustained rate.
type Load struct {
	Steady float64 `json:"steady"`
	// Burst, if not 0, is the share for a stretch in the middle of the run.
	Burst float64 `json:"burst,omitzero"`
}

func (l Load) String() string {
	if l.Burst > 0 {
		return fmt.Sprintf("%.4g%% load with a burst of %.4g%%", 100*l.Steady, 100*l.Burst)
	}
	return fmt.Sprintf("%.4g%% load", 100*l.Steady)
}

// String is fit for a file's name.
func (t Trial) String() string {
	name := fmt.Sprintf("%sload%.4g", t.series(), 100*t.Load.Steady)
	if t.Load.Burst > 0 {
		name += fmt.Sprintf("-%.4g", 100*t.Load.Burst)
	}
	return name
}

// series starts the names of the trials that differ only in their load.
func (t Trial) series() string {
	return fmt.Sprintf("%s.%s.seed%d.", t.Scenario.Name, t.Router, t.Seed)
}

// Rate is the steady rate in requests a second, at full size.
func (t Trial) Rate() float64 { return t.Load.Steady * t.Scenario.SustainedRate }

// FullSize puts a result's latencies on the clock of the full-size system.
func (t Trial) FullSize(r replay.Result) replay.Result {
	for _, l := range []*replay.Latency{&r.FirstToken, &r.EndToEnd, &r.Gap, &r.Lateness} {
		for _, seconds := range []*float64{&l.Mean, &l.P50, &l.P99} {
			*seconds *= t.Scenario.Scale.Speedup
		}
	}
	return r
}

// withBurst brings the sessions of the burst closer together, and the later ones forward to follow them.
func (l Load) withBurst(plan workload.Plan) workload.Plan {
	if l.Burst == 0 {
		return plan
	}
	span := float64(plan.Span())
	for i, session := range plan.Sessions {
		within := min(max(float64(session.Start), burstFrom*span), burstTo*span) - burstFrom*span
		plan.Sessions[i].Start -= time.Duration(within * (1 - l.Steady/l.Burst))
	}
	return plan
}
