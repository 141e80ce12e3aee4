package arena

import (
	"math"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"flotilla/cmd/internal/bench/replay"
	"flotilla/cmd/internal/bench/workload"
)

const suitePath = "../../../../deploy/bench/routing.yaml"

func mustReadSuite(t *testing.T, path string) Suite {
	t.Helper()
	suite, err := ReadSuite(path)
	if err != nil {
		t.Fatal(err)
	}
	return suite
}

func firstTrial(t *testing.T) Trial {
	suite := mustReadSuite(t, suitePath)
	return Trial{Fleet: suite.Fleet, Scenario: suite.Scenarios[0], Router: smg, Seed: 1, Rate: 6.1}
}

func TestScalingKeepsEachPartOfARequestsCost(t *testing.T) {
	parts := func(scale workload.Scale) []float64 {
		c := firstTrial(t).Fleet.engine(scale)
		prompt, output, clock := float64(scale.Tokens(8192)), float64(scale.Tokens(512)), scale.Speedup/c.Speed
		return []float64{
			prompt / c.PrefillRate * clock,
			output * c.StepTime.Seconds() * clock,
			output * prompt * c.ContextTokenTime.Seconds() * clock,
			float64(c.MaxNumBatchedTokens) / c.PrefillRate / c.StepTime.Seconds(),
			prompt / float64(c.KVCacheTokens),
		}
	}
	full, small := parts(workload.Scale{Shrink: 1, Speedup: 1}), parts(workload.Scale{Shrink: 32, Speedup: 10})
	for i := range full {
		if math.Abs(small[i]/full[i]-1) > 1e-6 {
			t.Errorf("part %d is %g when scaled, and %g at full size", i, small[i], full[i])
		}
	}
}

func TestStoringARateChangesNothingElse(t *testing.T) {
	content, err := os.ReadFile(suitePath)
	if err != nil {
		t.Fatal(err)
	}
	path := filepath.Join(t.TempDir(), "suite.yaml")
	if err := os.WriteFile(path, content, 0o600); err != nil {
		t.Fatal(err)
	}
	want := mustReadSuite(t, path)
	want.Scenarios[1].SustainedRate = 123.25
	if err := StoreSustainedRate(path, want.Scenarios[1].Name, 123.25); err != nil {
		t.Fatal(err)
	}
	if got := mustReadSuite(t, path); !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestARecordCountsOnlyForItsOwnConditions(t *testing.T) {
	store, trial := Store(t.TempDir()), firstTrial(t)
	if err := store.Save(trial, replay.Result{Measured: 7}); err != nil {
		t.Fatal(err)
	}
	if record, ok := store.Load(trial); !ok || record.Result.Measured != 7 || !record.Simulated {
		t.Errorf("got %+v, %t", record, ok)
	}
	for factor, want := range map[float64]bool{2: true, 0.5: false} {
		other := trial
		other.Scenario.Scale.Speedup *= factor
		if record, ok := store.Load(other); ok != want || record.Trial != trial {
			t.Errorf("asked for a clock %g times as fast: got %+v, %t", factor, record.Trial, ok)
		}
	}
	trial.Rate++
	if _, ok := store.Load(trial); ok {
		t.Error("a record at another rate was taken")
	}
}

func TestTheSustainedRateIsTheBestPeers(t *testing.T) {
	trial := firstTrial(t)
	trial.Scenario.Target = replay.Target{EndToEndMean: 10 * time.Second}
	limits := map[Router]float64{smg: 8, sglangRouter: 20, vllmRouter: 12}
	rate, err := SustainedRate(trial, Peers(), 0.05, func(t Trial) (replay.Result, error) {
		return replay.Result{Measured: 1, EndToEnd: replay.Latency{Mean: 10 * t.Rate / limits[t.Router] / t.Scenario.Scale.Speedup}}, nil
	})
	if err != nil || rate > 20 || rate < 19 {
		t.Errorf("got %g, %v; want just under 20", rate, err)
	}
}

func TestARouterThatDiesEndsItsRun(t *testing.T) {
	trial := firstTrial(t)
	trial.Scenario.Source, trial.Router = "chat", "flotilla-auto"
	_, err := Arena{Programs: Programs{Flotilla: "false"}, LogDir: t.TempDir()}.Run(t.Context(), trial)
	if err == nil || !strings.Contains(err.Error(), "false router ended (exit status 1)") {
		t.Errorf("got %v", err)
	}
}
