package workload

import (
	"math"
	"slices"
	"testing"
)

func sortedLengths(t *testing.T, name string) (prompts, outputs []int) {
	t.Helper()
	for _, s := range mustPlan(t, Shapes()[name], Options{Requests: 20_000, Rate: 1, Seed: 1, Scale: Scale{1, 1}}).Sessions {
		prompts, outputs = append(prompts, s.Turns[0].Prompt[0].Tokens), append(outputs, s.Turns[0].OutputTokens)
	}
	slices.Sort(prompts)
	slices.Sort(outputs)
	return prompts, outputs
}

func isNear(got, want float64) bool { return math.Abs(got/want-1) < 0.05 }

func TestLengthsHaveTheirMeansAndAnswersAreSpread(t *testing.T) {
	mean := func(lengths []int) (mean float64) {
		for _, n := range lengths {
			mean += float64(n) / float64(len(lengths))
		}
		return mean
	}
	for name, shape := range Shapes() {
		prompts, outputs := sortedLengths(t, name)
		if !isNear(mean(prompts), float64(shape.PromptTokens)) || !isNear(mean(outputs), float64(shape.OutputTokens)) {
			t.Errorf("%s: means of %.0f and %.0f, want %d and %d", name, mean(prompts), mean(outputs), shape.PromptTokens, shape.OutputTokens)
		}
		if short, long := outputs[len(outputs)/10], outputs[len(outputs)*9/10]; long < 2*short {
			t.Errorf("%s: most answers lie between %d and %d tokens", name, short, long)
		}
	}
}

func TestCodeCompletionsAreSkewed(t *testing.T) {
	prompts, outputs := sortedLengths(t, "code-completions")
	if p, o := prompts[len(prompts)/2], outputs[len(outputs)/2]; !isNear(float64(p), 1500) || o != 13 || slices.Max(prompts) != 7500 {
		t.Errorf("medians of %d and %d, and prompts up to %d", p, o, slices.Max(prompts))
	}
}

func TestOnlyClumpsVaryMoreThanPoissonArrivals(t *testing.T) {
	const seconds, rate = 200, 100
	for name, clumped := range map[string]bool{"short-prompts": false, "code-completions": true} {
		var counts [seconds + 1]float64
		for _, s := range mustPlan(t, Shapes()[name], Options{Requests: seconds * rate, Rate: rate, Seed: 1, Scale: Scale{1, 1}}).Sessions {
			counts[int(s.Start.Seconds())]++
		}
		var variance float64
		for _, count := range counts[:seconds] {
			variance += (count - rate) * (count - rate) / seconds
		}
		if (variance > 4*rate) != clumped {
			t.Errorf("%s: a second's arrivals have a variance of %.0f, and a Poisson process's %d", name, variance, rate)
		}
	}
}

func TestTheLastCueOfABodyIsRead(t *testing.T) {
	for body, want := range map[string]int{
		`{"prompt":" time` + Cue(1) + `"}`:                                              1,
		`{"messages":[{"content":"` + Cue(7) + `"},{"content":"` + Cue(20_000) + `"}]}`: 20_000,
		`{"prompt":" time"}`: 0, `{"prompt":" zq"}`: 0, `{"prompt":" zqa time"}`: 0,
	} {
		if got, found := CuedLength([]byte(body)); got != want || found != (want > 0) {
			t.Errorf("%s: got %d, %t", body, got, found)
		}
	}
}
