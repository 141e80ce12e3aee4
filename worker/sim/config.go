package sim

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"flotilla/worker/sim/internal/api"
	"flotilla/worker/sim/internal/engine"
)

// The values of Config.Frontend and Config.SpecMetrics.
const (
	python, rust = "python", "rust"

	specNone, specSummary, specDetailed = "none", "summary", "detailed"
)

// driftPeriod is how long Config.Drift takes to forget its value.
const driftPeriod = 10 * time.Second

// Config describes a simulated server. Zero values give the defaults stated.
type Config struct {
	// Model is what /v1/models gives as root: "flotilla-sim".
	Model string
	// ServedModelNames replace Model in requests; replies carry the first.
	ServedModelNames []string
	// Frontend is the vLLM frontend to imitate: "python". With "rust" there are no
	// per-request metrics, Messages or Responses, n > 1 and prompt lists are refused, and
	// token ids in kv_transfer_params are ignored.
	Frontend string
	// DisablePlugin makes it a vLLM without Flotilla's plugin, which ignores carried output.
	DisablePlugin bool
	// APIKey, if set, is required under /v1.
	APIKey string

	// Weights is any text. Servers for which it differs give different answers.
	Weights string
	// SystemPrompt changes the chat template, which puts it before a chat that has none.
	SystemPrompt string
	// Uncased changes the tokenizer, which reads capitals as small letters.
	Uncased bool

	// MaxModelLen bounds prompt plus output: 4096.
	MaxModelLen int
	// DefaultMaxTokens acts as max_new_tokens in a model's generation_config:
	// it applies to chats that set no limit. By default they may fill the context.
	DefaultMaxTokens int

	// DataParallelSize is the number of ranks, each with its own scheduler and cache: 1.
	DataParallelSize int
	// MaxNumSeqs is how many sequences a rank runs at once: 256.
	MaxNumSeqs int
	// MaxNumBatchedTokens is how many tokens a step computes: 2048.
	MaxNumBatchedTokens int
	// KVCacheTokens is a rank's cache size: 262,144, or MaxModelLen if that is more.
	KVCacheTokens int
	// NumSpeculativeTokens is the number of drafts a step verifies: none.
	NumSpeculativeTokens int

	// KVTransfer, if set, lets the server hand prompts to others and take theirs.
	KVTransfer *KVTransfer

	// EnableLoRA adds the routes that load and unload adapters.
	EnableLoRA bool
	// MaxLoRAs is how many adapters a rank has slots for: 1.
	MaxLoRAs int
	// LoRASwapTime is what a step takes longer for each adapter that it brings into a slot: 100 ms.
	LoRASwapTime time.Duration

	// DisableLogStats drops per-request metrics and the vllm: series of /metrics.
	DisableLogStats bool
	// DisableTimingMetrics drops only the timings from per-request metrics.
	DisableTimingMetrics bool
	// SpecMetrics is how much a reply says about speculation, of "none", "summary"
	// and "detailed": the last.
	SpecMetrics string

	// StepTime is the fixed cost of a step: 10 ms.
	StepTime time.Duration
	// PrefillRate is the tokens computed per second on top of that: 20,000.
	PrefillRate float64
	// ContextTokenTime is a step's cost for each token it attends to: 40 ns.
	ContextTokenTime time.Duration
	// SequenceTime is a step's cost for each sequence, on top of its tokens: none.
	SequenceTime time.Duration
	// PrefillSquareNanos, times b² - a², is the further cost in nanoseconds of
	// prefilling the tokens from position a to b: none.
	PrefillSquareNanos float64
	// RequestTime delays each request before it is scheduled, and holds up no other: none.
	RequestTime time.Duration
	// Jitter and Drift are standard deviations, as shares of a step's time, up to 1: none.
	// Jitter is new in each step. Drift wanders over about ten seconds.
	Jitter, Drift float64
	// NoiseSeed fixes both.
	NoiseSeed uint64
	// StepsPerToken is for benchmarks in which a token stands for that many, and a step for only one: 1.
	// A sequence's tokens after the first come in pairs, one step apart and twice this many steps after
	// the last pair. So every second gap is a true one.
	StepsPerToken int
	// Speed divides all these times: 1.
	Speed float64
	// Instant makes them all nothing.
	Instant bool
}

func (c Config) withDefaults() Config {
	c.Model = cmp.Or(c.Model, "flotilla-sim")
	c.ServedModelNames = slices.Clone(c.ServedModelNames)
	if len(c.ServedModelNames) == 0 {
		c.ServedModelNames = []string{c.Model}
	}
	c.Frontend = cmp.Or(c.Frontend, python)
	c.MaxModelLen = cmp.Or(c.MaxModelLen, 4096)
	c.DataParallelSize = cmp.Or(c.DataParallelSize, 1)
	c.MaxNumSeqs = cmp.Or(c.MaxNumSeqs, 256)
	c.MaxNumBatchedTokens = cmp.Or(c.MaxNumBatchedTokens, 2048)
	c.KVCacheTokens = cmp.Or(c.KVCacheTokens, max(1<<18, c.MaxModelLen))
	c.SpecMetrics = cmp.Or(c.SpecMetrics, specDetailed)
	c.StepTime = cmp.Or(c.StepTime, 10*time.Millisecond)
	c.PrefillRate = cmp.Or(c.PrefillRate, 20_000)
	c.ContextTokenTime = cmp.Or(c.ContextTokenTime, 40*time.Nanosecond)
	c.MaxLoRAs = cmp.Or(c.MaxLoRAs, 1)
	c.LoRASwapTime = cmp.Or(c.LoRASwapTime, 100*time.Millisecond)
	c.Speed = cmp.Or(c.Speed, 1)
	if c.KVTransfer != nil {
		c.KVTransfer = c.KVTransfer.withDefaults()
	}
	return c
}

func (c Config) validate() error {
	switch {
	case c.Frontend != python && c.Frontend != rust:
		return fmt.Errorf("frontend %q is neither %s nor %s", c.Frontend, python, rust)
	case c.SpecMetrics != specNone && c.SpecMetrics != specSummary && c.SpecMetrics != specDetailed:
		return fmt.Errorf("speculation metrics %q are not %s, %s or %s", c.SpecMetrics, specNone, specSummary, specDetailed)
	case slices.Contains(c.ServedModelNames, ""):
		return errors.New("a served model name is empty")
	case min(c.MaxModelLen, c.DefaultMaxTokens, c.DataParallelSize, c.MaxNumSeqs, c.MaxNumBatchedTokens, c.NumSpeculativeTokens, c.MaxLoRAs, c.StepsPerToken) < 0:
		return errors.New("lengths and counts cannot be negative")
	case min(c.StepTime, c.ContextTokenTime, c.SequenceTime, c.RequestTime, c.LoRASwapTime) < 0,
		min(c.PrefillRate, c.PrefillSquareNanos, c.Speed) < 0, math.IsNaN(c.PrefillRate + c.PrefillSquareNanos + c.Speed):
		return errors.New("times and speeds must be positive")
	case min(c.Jitter, c.Drift) < 0, max(c.Jitter, c.Drift) > 1, math.IsNaN(c.Jitter + c.Drift):
		return errors.New("jitter and drift are shares of a step's time, from 0 to 1")
	case c.KVCacheTokens < c.MaxModelLen:
		return fmt.Errorf("a KV cache of %d tokens cannot hold one request of the maximum length, %d", c.KVCacheTokens, c.MaxModelLen)
	}
	return c.KVTransfer.validate()
}

func (c Config) frontend() *api.Frontend {
	f := &api.Frontend{
		Rust: c.Frontend == rust, Plugin: c.Frontend == python && !c.DisablePlugin, Model: c.Model, Names: c.ServedModelNames,
		MaxModelLen: c.MaxModelLen, DefaultMaxTokens: c.DefaultMaxTokens, SystemPrompt: c.SystemPrompt, Uncased: c.Uncased,
		Timing: !c.DisableLogStats && !c.DisableTimingMetrics,
	}
	if !c.DisableLogStats && c.SpecMetrics != specNone {
		f.Speculation = api.Speculation{Drafts: c.NumSpeculativeTokens, Detailed: c.SpecMetrics == specDetailed}
	}
	return f
}

func (c Config) scaled(d time.Duration) time.Duration {
	if c.Instant {
		return 0
	}
	return time.Duration(float64(d) / c.Speed)
}

func (c Config) engine() *engine.Engine {
	var cost engine.Cost
	if !c.Instant {
		cost = engine.Cost{
			Step:         c.StepTime.Seconds() / c.Speed,
			Token:        1 / c.PrefillRate / c.Speed,
			ContextToken: c.ContextTokenTime.Seconds() / c.Speed,
			Sequence:     c.SequenceTime.Seconds() / c.Speed,
			Square:       c.PrefillSquareNanos / 1e9 / c.Speed,
			Swap:         c.LoRASwapTime.Seconds() / c.Speed,
			Noise:        engine.Noise{Jitter: c.Jitter, Drift: c.Drift, Period: c.scaled(driftPeriod), Seed: c.NoiseSeed},
		}
	}
	limits := engine.Limits{
		MaxSeqs: c.MaxNumSeqs, MaxBatchedTokens: c.MaxNumBatchedTokens,
		KVCacheTokens: c.KVCacheTokens, Drafts: c.NumSpeculativeTokens, LoRAs: c.MaxLoRAs,
		Rest: 2 * max(c.StepsPerToken-1, 0),
	}
	if c.KVTransfer != nil {
		limits.Lease = c.KVTransfer.Lease
	}
	return engine.New(limits, cost)
}
