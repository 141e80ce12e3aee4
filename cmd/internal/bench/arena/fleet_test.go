package arena

import (
	"fmt"
	"math"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tidwall/gjson"

	"flotilla/cmd/internal/bench/workload"
	"flotilla/worker/sim"
)

var unscaled = workload.Scale{Shrink: 1, Speedup: 1}

func quietFleet(t *testing.T) Fleet {
	fleet := mustReadSuite(t, suitePath).Fleet
	fleet.Jitter, fleet.Drift = 0, 0
	return fleet
}

// batch is requests that arrive together and share nothing, at full size.
type batch struct{ requests, prompt, output int }

// timing is what a batch took on a new engine, in virtual milliseconds at full size.
type timing struct {
	all         float64
	preemptions int
}

func (b batch) run(t *testing.T, config sim.Config, scale workload.Scale) (took timing) {
	synctest.Test(t, func(t *testing.T) {
		engine, err := sim.New(config)
		if err != nil {
			t.Fatal(err)
		}
		defer engine.Close()
		start := time.Now()
		var requests sync.WaitGroup
		for i := range b.requests {
			prompt := workload.Text{{ID: uint64(i), Tokens: scale.Tokens(b.prompt) - 1}}.Spell(0) + workload.Cue(scale.Tokens(b.output))
			body := fmt.Sprintf(`{"prompt":%q,"max_tokens":%d}`, prompt, 2*scale.Tokens(b.output))
			requests.Go(func() {
				reply := httptest.NewRecorder()
				engine.ServeHTTP(reply, httptest.NewRequest(http.MethodPost, "/v1/completions", strings.NewReader(body)))
				if gjson.Get(reply.Body.String(), "choices.0.finish_reason").Str != "stop" {
					t.Errorf("got %s", reply.Body)
				}
			})
		}
		requests.Wait()
		took.all, took.preemptions = 1000*time.Since(start).Seconds()*scale.Speedup, countOf(engine, "preemptions")
	})
	return took
}

// The measurements in these two tests are NVIDIA's, of Llama-3.1-8B-Instruct-FP8 on an H200
// under vLLM. They are in the package ai-dynamo 1.6.1 (Apache-2.0), as H200_TP1P_TP1D.
func TestFirstTokensTakeWhatAnH200Takes(t *testing.T) {
	config := quietFleet(t).engine(unscaled)
	for prompt, measured := range map[int]float64{100: 19.5, 2134: 50, 4168: 87.3, 8236: 171, 16372: 375.5} {
		if got := (batch{1, prompt, 1}).run(t, config, unscaled).all; math.Abs(got/measured-1) > 0.08 {
			t.Errorf("%d tokens took %.1f ms, and %.1f were measured", prompt, got, measured)
		}
	}
}

func TestStepsTakeWhatAnH200Takes(t *testing.T) {
	config := quietFleet(t).engine(unscaled)
	for _, point := range []struct {
		sequences, context  int
		measured, tolerance float64
	}{{1, 2997, 4.43, 0.42}, {97, 2997, 15.48, 0.08}, {79, 5644, 19.67, 0.08}, {23, 13585, 15.79, 0.08}, {67, 13585, 36.17, 0.08}} {
		// The two runs differ only in steps that have every sequence decoding, and by one more if
		// the engine starts before the last request is in.
		const steps = 50
		short, long := batch{point.sequences, point.context, 2}, batch{point.sequences, point.context, 2 + steps}
		config.MaxNumBatchedTokens = point.sequences * point.context
		got := (long.run(t, config, unscaled).all - short.run(t, config, unscaled).all) / steps
		if math.Abs(got/point.measured-1) > point.tolerance {
			t.Errorf("%+v: a step took %.1f ms", point, got)
		}
	}
}

func TestAScaledEngineTakesAsLongAndPreemptsToo(t *testing.T) {
	fleet, scale := quietFleet(t), workload.Scale{Shrink: 16, Speedup: 10}
	fleet.KVCacheTokens = fleet.MaxModelLen
	for _, test := range []struct {
		batch
		preempts bool
	}{{batch{1, 65536, 16}, false}, {batch{200, 256, 256}, false}, {batch{15, 8192, 2048}, true}} {
		full, small := test.run(t, fleet.engine(unscaled), unscaled), test.run(t, fleet.engine(scale), scale)
		if math.Abs(small.all/full.all-1) > 0.05 || (full.preemptions > 0) != test.preempts || (small.preemptions > 0) != test.preempts {
			t.Errorf("%+v: %+v at full size, and %+v when scaled", test, full, small)
		}
	}
}

func TestASeedFixesTheNoise(t *testing.T) {
	config := mustReadSuite(t, suitePath).Fleet.engine(unscaled)
	var took []float64
	for _, config.NoiseSeed = range []uint64{1, 1, 2} {
		took = append(took, batch{1, 100, 100}.run(t, config, unscaled).all)
	}
	if took[0] != took[1] || took[0] == took[2] {
		t.Errorf("seeds 1, 1 and 2 took %v ms", took)
	}
}
