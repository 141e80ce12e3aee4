package arena

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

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
	record, ok := readRecord(s.path(t))
	// The target judges a run and does not shape it, so it is not stored.
	record.Trial.Scenario.Target = t.Scenario.Target
	t.Scenario.Scale.Speedup = min(t.Scenario.Scale.Speedup, record.Trial.Scenario.Scale.Speedup)
	return record, ok && record.Trial == t
}

func readRecord(path string) (record Record, ok bool) {
	content, err := os.ReadFile(path)
	ok = err == nil && json.Unmarshal(content, &record) == nil
	return record, ok
}

// Routers lists those that have a record, each once.
func (s Store) Routers() (routers []Router) {
	files, _ := os.ReadDir(string(s)) // a store that cannot be read has none
	for _, file := range files {
		if record, ok := readRecord(filepath.Join(string(s), file.Name())); ok && !slices.Contains(routers, record.Trial.Router) {
			routers = append(routers, record.Trial.Router)
		}
	}
	return routers
}

// Save replaces the trial's record.
func (s Store) Save(t Trial, result replay.Result) (Record, error) {
	record := Record{Simulated: true, Trial: t, Result: result, Flags: result.Flags()}
	content, err := json.MarshalIndent(record, "", "  ")
	if err != nil {
		return record, err
	}
	if err := os.MkdirAll(string(s), 0o755); err != nil {
		return record, err
	}
	return record, os.WriteFile(s.path(t), append(content, '\n'), 0o644)
}

// Forget removes the records of the trial's scenario, router and seed that are stale.
// It covers every load, so that no capacity is drawn between an old run and a new one.
func (s Store) Forget(t Trial, stale func(Record) bool) error {
	files, err := os.ReadDir(string(s))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, file := range files {
		if !strings.HasPrefix(file.Name(), t.series()) {
			continue
		}
		path := filepath.Join(string(s), file.Name())
		if record, ok := readRecord(path); ok && stale(record) {
			err = errors.Join(err, os.Remove(path))
		}
	}
	return err
}
