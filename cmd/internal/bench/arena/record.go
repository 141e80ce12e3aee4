package arena

import (
	"encoding/json"
	"os"
	"path/filepath"

	"flotilla/cmd/internal/bench/replay"
)

// Record is a finished trial. Its result is as measured, on the faster clock.
type Record struct {
	// Simulated is always true, for whoever finds the file.
	Simulated bool          `json:"simulated"`
	Trial     Trial         `json:"trial"`
	Result    replay.Result `json:"result"`
	Flags     []string      `json:"flags,omitempty"`
}

// Store is a directory with a file for each record.
type Store string

func (s Store) path(t Trial) string { return filepath.Join(string(s), t.String()+".json") }

// Load finds the trial's record. One that was made under other conditions, such
// as an earlier rate, or that was cut short, does not count. One on a slower clock does:
// it is the same system, with less of the host in its figures.
func (s Store) Load(t Trial) (Record, bool) {
	var record Record
	content, err := os.ReadFile(s.path(t))
	if err != nil || json.Unmarshal(content, &record) != nil {
		return Record{}, false
	}
	// These matter only through the rate, and are not stored.
	record.Trial.Scenario.Target, record.Trial.Scenario.SustainedRate = t.Scenario.Target, t.Scenario.SustainedRate
	t.Scenario.Scale.Speedup = min(t.Scenario.Scale.Speedup, record.Trial.Scenario.Scale.Speedup)
	return record, record.Trial == t
}

// Save replaces the trial's record.
func (s Store) Save(t Trial, result replay.Result) error {
	content, err := json.MarshalIndent(Record{Simulated: true, Trial: t, Result: result, Flags: result.Flags()}, "", "  ")
	if err != nil {
		return err
	}
	if err := os.MkdirAll(string(s), 0o755); err != nil {
		return err
	}
	return os.WriteFile(s.path(t), append(content, '\n'), 0o644)
}
