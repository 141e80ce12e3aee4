package overhead

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"slices"

	"flotilla/cmd/internal/bench/arena"
)

// Sample is one measurement, in its figure's unit.
type Sample struct {
	// Failure is why a peer gave no figure. The other fields are then empty.
	Failure string  `json:"failure,omitempty"`
	Router  float64 `json:"router"`
	// Workers is the same for all of Flotilla's workers together.
	Workers *float64 `json:"workers,omitempty"`
	// Count is the requests, chunks or streams that were measured.
	Count int `json:"count"`
	// HostCPU is the share of all cores that was busy meanwhile.
	HostCPU *float64 `json:"host_cpu,omitempty"`
}

// Results holds samples by the name of their figure, and then by router.
type Results map[string]map[arena.Router][]Sample

// ReadResults returns empty results if there is no such file.
func ReadResults(path string) (Results, error) {
	results := Results{}
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return results, nil
	} else if err != nil {
		return nil, err
	}
	return results, json.Unmarshal(text, &results)
}

// Write stores the results as JSON.
func (r Results) Write(path string) error {
	text, err := json.MarshalIndent(r, "", "  ")
	if err != nil {
		return err
	}
	return os.WriteFile(path, append(text, '\n'), 0o644)
}

// Forget drops the routers' samples of the figures.
func (r Results) Forget(figures []Figure, routers []arena.Router) {
	for _, figure := range figures {
		for _, router := range routers {
			delete(r[figure.Name], router)
		}
	}
}

// Add appends a sample.
func (r Results) Add(figure Figure, router arena.Router, s Sample) {
	if r[figure.Name] == nil {
		r[figure.Name] = map[arena.Router][]Sample{}
	}
	r[figure.Name][router] = append(r[figure.Name][router], s)
}

// Spread sums up repeated measurements.
type Spread struct{ Median, Min, Max float64 }

// SpreadOf takes at least one value.
func SpreadOf(values []float64) Spread {
	sorted := slices.Sorted(slices.Values(values))
	last := len(sorted) - 1
	return Spread{Median: (sorted[last/2] + sorted[(last+1)/2]) / 2, Min: sorted[0], Max: sorted[last]}
}
