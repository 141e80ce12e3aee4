package workload

import (
	"cmp"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
)

// traceBlockTokens is how much of a prompt one hash id stands for.
const traceBlockTokens = 512

// Trace is recorded traffic in Mooncake's format, in order of arrival.
type Trace []traceRecord

type traceRecord struct {
	Milliseconds float64  `json:"timestamp"`
	InputTokens  int      `json:"input_length"`
	OutputTokens int      `json:"output_length"`
	HashIDs      []uint64 `json:"hash_ids"`
}

// ReadTrace reads a file of JSON lines, which is compressed if its name ends in .gz.
func ReadTrace(path string) (Trace, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	var lines io.Reader = file
	if strings.HasSuffix(path, ".gz") {
		if lines, err = gzip.NewReader(file); err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
	}
	trace, err := decodeTrace(lines)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return trace, nil
}

func decodeTrace(lines io.Reader) (Trace, error) {
	var trace Trace
	for decoder := json.NewDecoder(lines); ; {
		var record traceRecord
		switch err := decoder.Decode(&record); {
		case errors.Is(err, io.EOF) && len(trace) == 0:
			return nil, errors.New("the trace is empty")
		case errors.Is(err, io.EOF):
			slices.SortStableFunc(trace, func(a, b traceRecord) int { return cmp.Compare(a.Milliseconds, b.Milliseconds) })
			return trace, nil
		case err != nil:
			return nil, fmt.Errorf("record %d: %w", len(trace)+1, err)
		case record.InputTokens < 1 || record.OutputTokens < 0 || len(record.HashIDs)*traceBlockTokens < record.InputTokens:
			return nil, fmt.Errorf("record %d: expected input_length, output_length, and one of hash_ids for every %d tokens of input",
				len(trace)+1, traceBlockTokens)
		}
		trace = append(trace, record)
	}
}

// Plan replays a window of the trace: seed 1 takes the first o.Requests
// records, seed 2 the next, and so on around. Times are stretched to give
// o.Rate, which keeps the bursts. A rate of 0 keeps the recorded times.
func (t Trace) Plan(o Options) (Plan, error) {
	window, err := t.window(o)
	if err != nil {
		return Plan{}, err
	}
	origin := window[0].Milliseconds
	secondsPerUnit := 1e-3
	if span := window[len(window)-1].Milliseconds - origin; o.Rate > 0 && span > 0 {
		secondsPerUnit = float64(len(window)) / o.Rate / span
	}
	var plan Plan
	for _, record := range window {
		plan.Sessions = append(plan.Sessions, Session{
			Start: o.duration((record.Milliseconds - origin) * secondsPerUnit),
			Turns: []Turn{{Prompt: record.prompt(o.Scale), OutputTokens: max(1, o.Tokens(record.OutputTokens))}},
		})
	}
	return plan, nil
}

// EvenPlan is Plan at the rate that brings as many prompt tokens a second as
// o.Rate does over the whole trace. Windows differ in their lengths of prompts,
// and this way all are a like load.
func (t Trace) EvenPlan(o Options) (Plan, error) {
	window, err := t.window(o)
	if err != nil {
		return Plan{}, err
	}
	o.Rate *= t.meanInput() / window.meanInput()
	return t.Plan(o)
}

func (t Trace) window(o Options) (Trace, error) {
	if o.Requests < 1 || o.Requests > len(t) {
		return nil, fmt.Errorf("cannot take %d requests from a trace of %d", o.Requests, len(t))
	}
	windows := uint64(len(t) / o.Requests)
	return t[int((o.Seed+windows-1)%windows)*o.Requests:][:o.Requests], nil
}

func (t Trace) meanInput() float64 {
	var sum int
	for _, record := range t {
		sum += record.InputTokens
	}
	return float64(sum) / float64(len(t))
}

func (r traceRecord) prompt(scale Scale) Text {
	var text Text
	for i := 0; i*traceBlockTokens < r.InputTokens; i++ {
		text = append(text, Block{ID: r.HashIDs[i], Tokens: scale.Tokens(min(traceBlockTokens, r.InputTokens-i*traceBlockTokens))})
	}
	return text
}
