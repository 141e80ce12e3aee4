package arena

import (
	"errors"
	"math"
	"slices"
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
	return Trial{Fleet: suite.Fleet, Scenario: suite.Scenarios[0], Router: smg, Seed: 1, Load: Load{Steady: 0.85}}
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
		if math.Abs(small[i]/full[i]-1) > 1e-4 { // the cache is rounded to whole tokens
			t.Errorf("part %d is %g when scaled, and %g at full size", i, small[i], full[i])
		}
	}
}

func TestARecordCountsOnlyForItsOwnConditions(t *testing.T) {
	store, trial := Store(t.TempDir()), firstTrial(t)
	if _, err := store.Save(trial, replay.Result{Measured: 7}); err != nil {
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
	trial.Scenario.SustainedRate++
	if _, ok := store.Load(trial); ok {
		t.Error("a record at another rate was taken")
	}
}

func TestForgettingCoversEveryLoadOfOneRouterAndSeed(t *testing.T) {
	store, trial := Store(t.TempDir()), firstTrial(t)
	burst, sound, otherSeed, otherRouter := trial, trial, trial, trial
	burst.Load.Burst, sound.Load.Steady, otherSeed.Seed, otherRouter.Router = 2, 1, 11, vllmRouter
	stays := map[Trial]bool{trial: false, burst: false, sound: true, otherSeed: true, otherRouter: true}
	for saved := range stays {
		if _, err := store.Save(saved, replay.Result{}); err != nil {
			t.Fatal(err)
		}
	}
	if err := store.Forget(trial, func(r Record) bool { return r.Trial.Load != sound.Load }); err != nil {
		t.Fatal(err)
	}
	for saved, want := range stays {
		if _, got := store.Load(saved); got != want {
			t.Errorf("%s stayed: %t, want %t", saved, got, want)
		}
	}
}

func TestCapacityLiesBetweenAKeptRunAndAMissedOne(t *testing.T) {
	suite, entrant := mustReadSuite(t, suitePath), firstTrial(t)
	entrant.Scenario.SustainedRate, entrant.Scenario.Target = 10, replay.Target{EndToEndMean: 10 * time.Second, FirstTokenP99: time.Hour}
	for _, c := range []struct {
		limit, failsAbove, want float64
		runs                    int
		err                     error
	}{
		{limit: 10.7, failsAbove: 99, want: 10.7, runs: 2},
		{limit: 9, failsAbove: 99, want: 9, runs: 2},
		{limit: 12.2, failsAbove: 99, want: 12.2, runs: 3},
		{limit: 20, failsAbove: 12, want: 11.5, runs: 3},
		{limit: 1, failsAbove: 99, runs: 6, err: ErrOffScale},
		{limit: 50, failsAbove: 99, runs: 8, err: ErrOffScale},
	} {
		var runs int
		got, err := FindCapacity(func(load Load) (Record, error) {
			runs++
			trial := suite.At(entrant, load)
			result := replay.Result{Measured: 1, EndToEnd: replay.Latency{Mean: 10 * math.Exp(trial.Rate()-c.limit) / trial.Scenario.Scale.Speedup}}
			if trial.Rate() > c.failsAbove {
				result.Errors = 1
			}
			return Record{Trial: trial, Result: result}, nil
		})
		if !errors.Is(err, c.err) || math.Abs(got.Rate-c.want) > 1e-6 || runs != c.runs {
			t.Errorf("%+v: got %g in %d runs, and %v", c, got.Rate, runs, err)
		}
	}
}

func TestABurstRaisesTheRateForAStretch(t *testing.T) {
	var plan workload.Plan
	for i := range time.Duration(9) {
		plan.Sessions = append(plan.Sessions, workload.Session{Start: 4 * i})
	}
	var starts []time.Duration
	for _, session := range (Load{Steady: 0.5, Burst: 2}).withBurst(plan).Sessions {
		starts = append(starts, session.Start)
	}
	if want := []time.Duration{0, 4, 8, 12, 16, 17, 18, 22, 26}; !slices.Equal(starts, want) {
		t.Errorf("got %v, want %v", starts, want)
	}
}

func TestARouterThatDiesEndsItsRun(t *testing.T) {
	trial := firstTrial(t)
	trial.Scenario.Source, trial.Router = "chat", "flotilla-auto"
	_, err := Arena{Programs: Programs{Flotilla: "false"}, LogDir: t.TempDir()}.Run(t.Context(), trial, nil)
	if err == nil || !strings.Contains(err.Error(), "false router ended (exit status 1)") {
		t.Errorf("got %v", err)
	}
}
