package protocol

import (
	"slices"
	"testing"
)

func TestWeightsThatCannotBeMeasuredMatchOnlyByWhereTheyCameFrom(t *testing.T) {
	files, others, hub := Checkpoint{"files", "a"}, Checkpoint{"files", "b"}, Checkpoint{"hub", "c"}
	type side struct {
		checkpoint                   Checkpoint
		declared, updates, tokenizer string
	}
	for name, c := range map[string]struct {
		seeing, blind side
		want          []Difference
	}{
		"one checkpoint":             {side{checkpoint: files}, side{checkpoint: files}, nil},
		"one version":                {side{checkpoint: files, declared: "1"}, side{declared: "1"}, nil},
		"nothing known":              {side{}, side{}, []Difference{UnprovenWeights}},
		"checkpoints of two kinds":   {side{checkpoint: files}, side{checkpoint: hub}, []Difference{UnprovenWeights}},
		"one version of other files": {side{checkpoint: files, declared: "1"}, side{checkpoint: others, declared: "1"}, []Difference{DifferentWeights}},
		"one version, updated":       {side{declared: "1", updates: "x"}, side{declared: "1"}, []Difference{DifferentWeights}},
		"another tokenizer":          {side{checkpoint: files}, side{checkpoint: files, tokenizer: "t"}, []Difference{DifferentTokenizer}},
	} {
		weights := func(stamp string, s side, m Measurement) *Weights {
			m.Checkpoint, m.Tokenizer = s.checkpoint, s.tokenizer
			return &Weights{Stamp: stamp, Declared: s.declared, Updates: s.updates, Measured: &m}
		}
		blind := weights("b", c.blind, Measurement{Blind: true})
		for _, other := range []*Weights{weights("a", c.seeing, Measurement{Likeliest: [][]Candidate{{{1, -1}}}}), weights("a", c.seeing, Measurement{Blind: true})} {
			if there, back := blind.Differences(other), other.Differences(blind); !slices.Equal(there, c.want) || !slices.Equal(back, c.want) {
				t.Errorf("%s: they differ in %q and %q", name, there, back)
			}
		}
	}
}
