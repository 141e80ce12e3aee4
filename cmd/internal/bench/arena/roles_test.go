package arena

import (
	"math"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"flotilla/cmd/internal/bench/workload"
	"flotilla/worker/sim"
)

const rolesPath = "../../../../deploy/bench/roles.yaml"

func TestTheSuiteOfRolesHasTheUsualEnginesAndRates(t *testing.T) {
	roles, usual := mustReadSuite(t, rolesPath), mustReadSuite(t, suitePath)
	if roles.Fleet.Link = (Link{}); roles.Fleet != usual.Fleet || roles.Load != usual.Load {
		t.Errorf("the fleet is %+v, and usually %+v", roles.Fleet, usual.Fleet)
	}
	for _, s := range roles.Scenarios {
		if !slices.ContainsFunc(usual.Scenarios, func(u Scenario) bool { return u.Source == s.Source && u.SustainedRate == s.SustainedRate }) {
			t.Errorf("%s has a rate of its own", s.Name)
		}
	}
}

func TestANameGivesTheRolesAndPolicies(t *testing.T) {
	for router, want := range map[Router][]string{
		"flotilla-any-slow-link": {"--policy auto", "--engine-url a --role any", "--engine-url c --role any"},
		"flotilla-2p1d":          {"--policy auto", "--engine-url b --role prefill", "--engine-url c --role decode"},
		"flotilla-auto":          {"--engine-url a --insecure"},
		"vllm-router":            {"--policy cache_aware --worker-urls a b c"},
		"vllm-router-1p2d-cache_aware-round_robin": {
			"vllm-router/bin/vllm-router", "--vllm-pd-disaggregation --prefill-policy cache_aware --decode-policy round_robin --prefill a --decode b --decode c",
		},
	} {
		deployed, err := Programs{}.deploy(router, []string{"a", "b", "c"}, 1)
		got := strings.Join(slices.Concat(deployed.commands...), " ")
		if err != nil || slices.ContainsFunc(want, func(part string) bool { return !strings.Contains(got, part) }) {
			t.Errorf("%s runs %s, %v; want %q", router, got, err, want)
		}
	}
	if mustReadSuite(t, rolesPath).Admit("vllm-router-5p4d") == nil || mustReadSuite(t, suitePath).Admit(AnyRole) == nil {
		t.Error("a split of nine engines, or of engines without a link, was admitted")
	}
}

// tokenClock notes when each of a stream's tokens is written.
type tokenClock struct {
	*httptest.ResponseRecorder
	times []time.Time
}

func (c *tokenClock) Write(events []byte) (int, error) {
	for range strings.Count(string(events), `"text":`) {
		c.times = append(c.times, time.Now())
	}
	return len(events), nil
}

// playOnOneEngine returns the mean end-to-end time and the gaps' median and p99 at full size, in seconds.
func playOnOneEngine(t *testing.T, fleet Fleet, scale workload.Scale) (figures [3]float64) {
	synctest.Test(t, func(t *testing.T) {
		config := fleet.engine(scale)
		config.KVTransfer = nil // its socket would stop the virtual clock
		engine, err := sim.New(config)
		if err != nil {
			t.Fatal(err)
		}
		defer engine.Close()
		plan, err := workload.Shape{PromptTokens: 12000, OutputTokens: 352}.Plan(workload.Options{Requests: 200, Rate: 1.7, Seed: 1, Scale: scale})
		if err != nil {
			t.Fatal(err)
		}
		clocks, start := make([]tokenClock, len(plan.Sessions)), time.Now()
		var requests sync.WaitGroup
		for i, session := range plan.Sessions {
			requests.Go(func() {
				time.Sleep(session.Start)
				turn := session.Turns[0]
				body := `{"stream":true,"max_tokens":999,"prompt":"` + turn.Prompt.Spell(0) + workload.Cue(turn.OutputTokens) + `"}`
				clocks[i].ResponseRecorder = httptest.NewRecorder()
				engine.ServeHTTP(&clocks[i], httptest.NewRequest(http.MethodPost, "/v1/completions", strings.NewReader(body)))
			})
		}
		requests.Wait()
		var gaps []float64
		for i, clock := range clocks {
			figures[0] += (clock.times[len(clock.times)-1].Sub(start) - plan.Sessions[i].Start).Seconds() / float64(len(clocks))
			for j := 1; j < len(clock.times); j++ {
				if scale.Shrink == 1 || j%2 == 0 {
					gaps = append(gaps, clock.times[j].Sub(clock.times[j-1]).Seconds())
				}
			}
		}
		slices.Sort(gaps)
		figures[1], figures[2] = gaps[len(gaps)/2], gaps[len(gaps)*99/100]
	})
	return figures
}

func TestGapsWithinPairsAreThoseOfTheFullSizeSystem(t *testing.T) {
	fleet := mustReadSuite(t, rolesPath).Fleet
	fleet.Jitter, fleet.Drift = 0, 0
	full, small := playOnOneEngine(t, fleet, unscaled), playOnOneEngine(t, fleet, workload.Scale{Shrink: 16, Speedup: 1})
	for i, name := range []string{"mean end-to-end time", "median gap", "p99 gap"} {
		if t.Logf("%s: %.4f s at full size, %.4f s scaled", name, full[i], small[i]); math.Abs(small[i]/full[i]-1) > 0.05 {
			t.Errorf("the %s differs by over 5%%", name)
		}
	}
}
