package weights

import (
	"os"
	"strings"
	"testing"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/jsonedit"
)

// recorded returns the weights of an engine whose choices testdata/record.sh has kept. The
// model is distilgpt2 unless the name says otherwise.
func recorded(t *testing.T, name string, mayBePrecise bool) *protocol.Weights {
	t.Helper()
	data, err := os.ReadFile("testdata/" + name + ".jsonl")
	if err != nil {
		t.Fatal(err)
	}
	var choices []jsonedit.Value
	for line := range strings.Lines(string(data)) {
		choices = append(choices, jsonedit.Value(strings.TrimSpace(line)))
	}
	rows := likeliest(choices)
	if len(rows) != len(prompts) {
		t.Fatalf("%s has %d rows", name, len(rows))
	}
	return &protocol.Weights{Stamp: name, Measured: &protocol.Measurement{Likeliest: rows, Precise: mayBePrecise && !looksRounded(rows)}}
}

// With -v it prints the figures of docs/reliability.md.
func TestRealEnginesMatchByTheirWeightsAndNotByTheirArithmetic(t *testing.T) {
	for _, c := range []struct {
		a, b                string
		mayBePrecise, match bool
	}{
		{"llama-f32", "llama-f32-flash", true, true},
		{"llama-f32", "vllm-f32", true, true},
		{"vllm-f32", "vllm-rust-bf16", true, true},
		{"llama-q4", "llama-q4-flash", false, true},
		{"llama-smollm2", "llama-smollm2-flash", false, true},
		{"llama-f32", "llama-f32-moved-0.002", true, true}, // the limit of the method
		{"llama-f32", "llama-f32-moved-0.01", true, false},
		{"llama-f32", "llama-f32-moved-0.05", true, false},
		{"vllm-rust-bf16", "llama-f32-moved-0.2", true, false},
		{"llama-f32", "llama-q4", false, false},
		{"llama-f32", "llama-smollm2", false, false},
	} {
		a, b := recorded(t, c.a, c.mayBePrecise), recorded(t, c.b, c.mayBePrecise)
		t.Logf("%.4f between %s and %s", a.Measured.Distance(b.Measured), c.a, c.b)
		if a.Matches(b) != c.match || b.Matches(a) != c.match {
			t.Errorf("%s and %s match: %t, want %t", c.a, c.b, !c.match, c.match)
		}
	}
}

func TestAfterDifferentUpdatesOnlyEqualFiguresMatch(t *testing.T) {
	before, same, stepped := recorded(t, "llama-f32", true), recorded(t, "llama-f32", true), recorded(t, "llama-f32-moved-0.002", true)
	same.Stamp, same.Updates, stepped.Updates = "another", "one", "one"
	if !before.Matches(same) || before.Matches(stepped) {
		t.Errorf("the same weights match: %t; those of the next step: %t", before.Matches(same), before.Matches(stepped))
	}
}

func TestHalfPrecisionShowsInTheFigures(t *testing.T) {
	for name, want := range map[string]bool{"vllm-f32": true, "llama-f32": true, "vllm-rust-bf16": false} {
		if got := recorded(t, name, true).Measured.Precise; got != want {
			t.Errorf("%s is precise: %t", name, got)
		}
	}
}

func TestChoicesWithoutLogProbabilitiesAreNoMeasurement(t *testing.T) {
	for _, choice := range []jsonedit.Value{"", `{}`, `{"logprobs":null}`, `{"logprobs":{"top_logprobs":[null]}}`, `{"logprobs":{"content":[]}}`} {
		if rows := likeliest([]jsonedit.Value{choice, choice, `{"logprobs":{"top_logprobs":[{"a":-1}]}}`}); rows != nil {
			t.Errorf("%s gave %v", choice, rows)
		}
	}
}

func TestTheDateIsNoPartOfATemplate(t *testing.T) {
	for a, b := range map[string]string{
		"Today Date: 26 Jul 2024\n":                  "Today Date:  5 Jan 2027\n",
		"Current date: 2025-08-05":                   "Current date: 2026-12-29",
		"It is Monday, March 1st, 2026 at 09:15 AM.": "It is Friday, May 22nd, 2026 at 11:59 PM.",
	} {
		if a, b := dates.ReplaceAllString(a, ""), dates.ReplaceAllString(b, ""); a != b {
			t.Errorf("%q is not %q", a, b)
		}
	}
}

func TestCheckpointsFromDifferentPlacesGetNoAllowanceForRounding(t *testing.T) {
	first, copied, later := recorded(t, "llama-f32", false), recorded(t, "llama-f32-flash", false), recorded(t, "llama-f32-moved-0.01", false)
	first.Source, copied.Source, later.Source = "/ckpt/100", "/copy/100", "/ckpt/200"
	if !first.Matches(copied) || first.Matches(later) {
		t.Errorf("a copy matches: %t; a later checkpoint: %t", first.Matches(copied), first.Matches(later))
	}
}
