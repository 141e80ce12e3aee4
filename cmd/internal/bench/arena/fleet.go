package arena

import (
	"errors"
	"math"
	"net"
	"net/http"
	"net/http/httptest"
	"sync"
	"time"

	"github.com/tidwall/gjson"

	"flotilla/cmd/internal/bench/workload"
	"flotilla/worker/sim"
)

const model = "simulated-model"

// Fleet describes the engines at full size, in the simulator's terms.
type Fleet struct {
	Engines             int           `json:"engines" yaml:"engines"`
	StepTime            time.Duration `json:"step_time_ns" yaml:"step_time"`
	PrefillRate         float64       `json:"prefill_rate" yaml:"prefill_rate"`
	ContextTokenTime    time.Duration `json:"context_token_time_ns" yaml:"context_token_time"`
	SequenceTime        time.Duration `json:"sequence_time_ns" yaml:"sequence_time"`
	PrefillSquareNanos  float64       `json:"prefill_square_ns" yaml:"prefill_square_ns"`
	RequestTime         time.Duration `json:"request_time_ns" yaml:"request_time"`
	Jitter              float64       `json:"jitter" yaml:"jitter"`
	Drift               float64       `json:"drift" yaml:"drift"`
	KVCacheTokens       int           `json:"kv_cache_tokens" yaml:"kv_cache_tokens"`
	MaxModelLen         int           `json:"max_model_len" yaml:"max_model_len"`
	MaxNumBatchedTokens int           `json:"max_num_batched_tokens" yaml:"max_num_batched_tokens"`
	MaxNumSeqs          int           `json:"max_num_seqs" yaml:"max_num_seqs"`
	Link                Link          `json:"link,omitzero" yaml:"link"`
}

// engine scales one engine. A token stands for Shrink tokens and a step for
// Shrink steps, so a request's prefill, its decode and its share of the cache
// all stay what they are at full size. The token budget of a step is multiplied
// by the one and divided by the other. Jitter averages out over the steps that
// one stands for.
func (f Fleet) engine(scale workload.Scale) sim.Config {
	config := sim.Config{
		Model:               model,
		MaxModelLen:         scale.Tokens(f.MaxModelLen),
		KVCacheTokens:       scale.Tokens(f.KVCacheTokens),
		MaxNumBatchedTokens: f.MaxNumBatchedTokens,
		MaxNumSeqs:          f.MaxNumSeqs,
		StepTime:            time.Duration(float64(f.StepTime) * scale.Shrink),
		PrefillRate:         f.PrefillRate / scale.Shrink,
		ContextTokenTime:    time.Duration(float64(f.ContextTokenTime) * scale.Shrink * scale.Shrink),
		SequenceTime:        time.Duration(float64(f.SequenceTime) * scale.Shrink),
		PrefillSquareNanos:  f.PrefillSquareNanos * scale.Shrink * scale.Shrink,
		RequestTime:         f.RequestTime,
		Jitter:              f.Jitter / math.Sqrt(scale.Shrink),
		Drift:               f.Drift,
		Speed:               scale.Speedup,
	}
	if !f.Link.Used() {
		return config
	}
	// A long step would hide the pauses that prefills cause, and overcharge an engine that only prefills.
	// So here a step stays one step, with its share of the budget, and a token takes Shrink of them.
	config.StepsPerToken, config.MaxNumBatchedTokens = int(scale.Shrink), scale.Tokens(f.MaxNumBatchedTokens)
	config.StepTime, config.SequenceTime, config.Jitter = f.StepTime, f.SequenceTime, f.Jitter
	config.ContextTokenTime = time.Duration(float64(f.ContextTokenTime) * scale.Shrink)
	config.KVTransfer = &sim.KVTransfer{Recompute: true, Bandwidth: f.Link.Gigabits * 1e9 / 8, TokenBytes: f.Link.TokenBytes * scale.Shrink, Latency: f.Link.Latency}
	return config
}

// engines are simulators with empty caches. They run in this process, which
// costs the host less than one process each; routers see only their HTTP API.
type engines struct {
	urls       []string
	simulators []*sim.Server
	closers    []func()
	serving    sync.WaitGroup
}

func startEngines(fleet Fleet, scenario Scenario, seed uint64) (*engines, error) {
	e := &engines{}
	for i := range fleet.Engines {
		config := fleet.engine(scenario.Scale)
		config.NoiseSeed = seed*uint64(fleet.Engines) + uint64(i)
		// Slow engines are spread along the list, in which routers break ties.
		if (i+1)*scenario.HalfSpeedEngines/fleet.Engines > i*scenario.HalfSpeedEngines/fleet.Engines {
			config.Speed /= 2
		}
		if err := e.add(config); err != nil {
			e.stop()
			return nil, err
		}
	}
	return e, nil
}

func (e *engines) add(config sim.Config) error {
	listener, err := net.Listen("tcp", loopback+":0")
	if err != nil {
		return err
	}
	engine, err := sim.New(config)
	if err != nil {
		return errors.Join(err, listener.Close())
	}
	server := &http.Server{Handler: engine, ReadHeaderTimeout: time.Minute}
	e.serving.Go(func() { _ = server.Serve(listener) }) // a failure shows as failed requests
	e.urls = append(e.urls, "http://"+listener.Addr().String())
	e.simulators = append(e.simulators, engine)
	e.closers = append(e.closers, func() { _ = server.Close() }, engine.Close)
	return nil
}

// total adds up one of the simulators' counts.
func (e *engines) total(name string) (sum int) {
	for _, simulator := range e.simulators {
		sum += countOf(simulator, name)
	}
	return sum
}

func countOf(simulator *sim.Server, name string) int {
	reply := httptest.NewRecorder()
	simulator.ServeHTTP(reply, httptest.NewRequest(http.MethodGet, "/sim/stats", nil))
	return int(gjson.GetBytes(reply.Body.Bytes(), name).Int())
}

func (e *engines) stop() {
	for _, closer := range e.closers {
		closer()
	}
	e.serving.Wait()
}
