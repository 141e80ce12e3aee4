package workload

import (
	"bytes"
	"compress/gzip"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"
)

func mustPlan(t *testing.T, source Source, o Options) Plan {
	t.Helper()
	plan, err := source.Plan(o)
	if err != nil {
		t.Fatal(err)
	}
	return plan
}

func TestASeedFixesThePlanAndEverySeedOffersTheRate(t *testing.T) {
	for name, shape := range Shapes() {
		o := Options{Requests: 320, Rate: 10, Seed: 1, Scale: Scale{Shrink: 16, Speedup: 4}}
		plan := mustPlan(t, shape, o)
		if !reflect.DeepEqual(plan, mustPlan(t, shape, o)) {
			t.Errorf("%s: one seed gave two plans", name)
		}
		o.Seed = 2
		other := mustPlan(t, shape, o)
		if reflect.DeepEqual(plan, other) {
			t.Errorf("%s: two seeds gave one plan", name)
		}
		for _, p := range []Plan{plan, other} {
			if rate := float64(p.Requests()) / p.Span().Seconds(); math.Abs(rate-40) > 0.01 {
				t.Errorf("%s: %.2f requests/s, want 40", name, rate)
			}
		}
	}
}

func TestShapesShareWhatTheirNamesSay(t *testing.T) {
	for name, want := range map[string]struct{ least, most int }{
		"hot-prefix": {1, 1}, "chat": {4, 4}, "groups": {20, 20}, "shared-prefixes": {150, 256}, "no-sharing": {320, 320},
	} {
		heads := map[string]bool{}
		for _, s := range mustPlan(t, Shapes()[name], Options{Requests: 320, Rate: 1, Seed: 1, Scale: Scale{16, 1}}).Sessions {
			heads[(s.Prefix.Spell(0) + s.Turns[0].Prompt.Spell(0))[:256]] = true
		}
		if len(heads) < want.least || len(heads) > want.most {
			t.Errorf("%s: prompts start in %d ways, want %+v", name, len(heads), want)
		}
	}
}

const smallTrace = `{"timestamp": 0, "input_length": 768, "output_length": 160, "hash_ids": [0, 1]}
{"timestamp": 3000, "input_length": 1536, "output_length": 1, "hash_ids": [0, 1, 2]}
{"timestamp": 3000, "input_length": 512, "output_length": 32, "hash_ids": [7]}
{"timestamp": 9000, "input_length": 512, "output_length": 48, "hash_ids": [8]}
`

func readContent(t *testing.T, name string, content []byte) (Trace, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	if err := os.WriteFile(path, content, 0o600); err != nil {
		t.Fatal(err)
	}
	return ReadTrace(path)
}

func TestATraceKeepsItsPrefixesAndTimes(t *testing.T) {
	var compressed bytes.Buffer
	writer := gzip.NewWriter(&compressed)
	if _, err := writer.Write([]byte(smallTrace)); err != nil || writer.Close() != nil {
		t.Fatal(err)
	}
	for name, content := range map[string][]byte{"trace": []byte(smallTrace), "trace.gz": compressed.Bytes()} {
		trace, err := readContent(t, name, content)
		if err != nil {
			t.Fatal(err)
		}
		plan := mustPlan(t, trace, Options{Requests: 2, Seed: 1, Scale: Scale{Shrink: 16, Speedup: 2}})
		first, second := plan.Sessions[0].Turns[0], plan.Sessions[1].Turns[0]
		if words := len(strings.Fields(first.Prompt.Spell(0))); words != 48 || !strings.HasPrefix(second.Prompt.Spell(0), first.Prompt.Spell(0)) {
			t.Errorf("the first prompt has %d words, want 48 that start the second", words)
		}
		if first.OutputTokens != 10 || second.OutputTokens != 1 || plan.Span() != 1500*time.Millisecond {
			t.Errorf("outputs of %d and %d over %s, want 10 and 1 over 1.5s", first.OutputTokens, second.OutputTokens, plan.Span())
		}

		plan = mustPlan(t, trace, Options{Requests: 2, Rate: 4, Seed: 2, Scale: Scale{1, 1}})
		if id := plan.Sessions[0].Turns[0].Prompt[0].ID; id != 7 || plan.Span().Round(time.Millisecond) != 500*time.Millisecond {
			t.Errorf("seed 2 starts at block %d and spans %s, want 7 and 500ms", id, plan.Span())
		}
	}
}

func TestEvenWindowsBringTheSameTokensASecond(t *testing.T) {
	trace, err := readContent(t, "trace", []byte(smallTrace))
	if err != nil {
		t.Fatal(err)
	}
	// The trace's mean prompt is 832 tokens.
	for seed, tokens := range map[uint64]float64{1: 768 + 1536, 2: 512 + 512} {
		plan, err := trace.EvenPlan(Options{Requests: 2, Rate: 1, Seed: seed, Scale: Scale{1, 1}})
		if rate := tokens / plan.Span().Seconds(); err != nil || math.Abs(rate-832) > 0.01 {
			t.Errorf("seed %d: %g tokens/s, %v", seed, rate, err)
		}
	}
}

func TestABadTraceIsRefused(t *testing.T) {
	for content, want := range map[string]string{
		"":                   "empty",
		smallTrace + "{oops": "record 5",
		`{"timestamp": 0, "input_length": 513, "output_length": 1, "hash_ids": [0]}`: "hash_ids",
	} {
		if _, err := readContent(t, "trace", []byte(content)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}

func TestAnotherSaltSharesNoPrefix(t *testing.T) {
	text := Text{{ID: 1, Tokens: 16}}
	if first, second := text.Spell(1), text.Spell(2); first[:16] == second[:16] {
		t.Errorf("%q and %q begin alike", first, second)
	}
}
