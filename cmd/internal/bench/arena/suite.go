// Package arena runs routers, as real processes, over fresh simulated fleets.
package arena

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"os"

	"go.yaml.in/yaml/v3"

	"flotilla/cmd/internal/bench/replay"
	"flotilla/cmd/internal/bench/workload"
)

// TraceSource is the source of a scenario that replays the user's trace.
const TraceSource = "trace"

// Suite is the benchmark's definition. All in it is at full size.
type Suite struct {
	Fleet   Fleet   `yaml:"fleet"`
	Mockers Mockers `yaml:"dynamo_mockers"`
	// Contestants replace the usual ones.
	Contestants []Router `yaml:"routers"`
	// Load is the share of a scenario's sustained rate that its runs offer.
	Load      float64    `yaml:"load"`
	Scenarios []Scenario `yaml:"workloads"`
}

// Scenario is a workload on a fleet.
type Scenario struct {
	Name string `json:"name" yaml:"name"`
	// Source is TraceSource or the name of a workload.Shape.
	Source           string         `json:"source" yaml:"source"`
	HalfSpeedEngines int            `json:"half_speed_engines" yaml:"half_speed_engines"`
	Requests         int            `json:"requests" yaml:"requests"`
	WarmUp           float64        `json:"warm_up" yaml:"warm_up"`
	Scale            workload.Scale `json:"scale" yaml:"scale"`
	Target           replay.Target  `json:"-" yaml:"target"`
	// SustainedRate is the most requests a second at which any peer keeps Target.
	SustainedRate float64 `json:"sustained_rate" yaml:"sustained_rate"`
}

// ReadSuite reads and checks a suite's file.
func ReadSuite(path string) (Suite, error) {
	content, err := os.ReadFile(path)
	if err != nil {
		return Suite{}, err
	}
	var suite Suite
	decoder := yaml.NewDecoder(bytes.NewReader(content))
	decoder.KnownFields(true)
	if err := decoder.Decode(&suite); err != nil {
		return Suite{}, fmt.Errorf("%s: %w", path, err)
	}
	if err := suite.validate(); err != nil {
		return Suite{}, fmt.Errorf("%s: %w", path, err)
	}
	return suite, nil
}

func (s Suite) validate() error {
	if s.Load <= 0 || s.Fleet.Engines < 1 {
		return errors.New("load and fleet.engines must be positive")
	}
	if f := s.Fleet; s.Mockers != (Mockers{}) && (!s.Mockers.Used() || min(f.KVCacheTokens, f.MaxModelLen, f.MaxNumBatchedTokens, f.MaxNumSeqs) < 1) {
		return errors.New("dynamo_mockers needs a positive speed, and the fleet's kv_cache_tokens, max_model_len, max_num_batched_tokens and max_num_seqs")
	}
	if l := s.Fleet.Link; l.Used() && (min(l.Gigabits, l.TokenBytes) <= 0 || s.Mockers.Used()) {
		return errors.New("fleet.link needs positive gigabits and token_bytes, and cannot go with dynamo_mockers")
	}
	for _, router := range s.Contestants {
		if err := s.Admit(router); err != nil {
			return err
		}
	}
	for _, c := range s.Scenarios {
		shape, generated := workload.Shapes()[c.Source]
		switch {
		case s.Fleet.Link.Used() && (shape.Turns > 0 || c.Scale.Shrink != math.Trunc(c.Scale.Shrink)):
			return fmt.Errorf("%s: with fleet.link, shrink must be a whole number and the source cannot be chats", c.Name)
		case !generated && c.Source != TraceSource:
			return fmt.Errorf("%s: unknown source %q", c.Name, c.Source)
		case c.Requests < 1 || min(c.Scale.Shrink, c.Scale.Speedup, c.SustainedRate) <= 0:
			return fmt.Errorf("%s: requests, shrink, speedup and sustained_rate must be positive", c.Name)
		case max(c.Target.FirstTokenP99, c.Target.EndToEndMean) <= 0:
			return fmt.Errorf("%s: target needs first_token_p99, end_to_end_mean or both", c.Name)
		case c.WarmUp < 0 || c.WarmUp >= 1:
			return fmt.Errorf("%s: warm_up is a share, under 1", c.Name)
		}
	}
	return nil
}

// Entrant returns a trial that still lacks a load.
func (s Suite) Entrant(scenario Scenario, router Router, seed uint64) Trial {
	return Trial{Fleet: s.Fleet, Mockers: s.Mockers, Scenario: scenario, Router: router, Seed: seed}
}

// At gives a trial its load. A scenario's clock is set for the suite's load, and at another steady
// load it runs faster or slower to match, so that every run takes as long and asks as much of the host.
func (s Suite) At(t Trial, load Load) Trial {
	t.Load = load
	if load.Burst == 0 {
		t.Scenario.Scale.Speedup *= s.Load / load.Steady
	}
	return t
}
