package metrics

import (
	"maps"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

// departedSeriesLife is how long the series of a departed worker stay on the
// page, so that its last counts are scraped and a restart resets nothing.
const departedSeriesLife = 5 * time.Minute

// Engine names one worker's series.
type Engine struct {
	Model  string
	Worker string
}

type tokenFamily int

const (
	promptTokens tokenFamily = iota
	generationTokens
	maxGenerationTokens
	paramsMaxTokens
	prefillComputedTokens
	tokenFamilies
)

var tokenDescs = [tokenFamilies]*prometheus.Desc{
	promptTokens:          engineDesc("vllm:request_prompt_tokens", "Prompt tokens of each finished sequence."),
	generationTokens:      engineDesc("vllm:request_generation_tokens", "Output tokens of each finished sequence."),
	maxGenerationTokens:   engineDesc("vllm:request_max_num_generation_tokens", "Output tokens of the longest sequence of each prompt."),
	paramsMaxTokens:       engineDesc("vllm:request_params_max_tokens", "Output budget of each finished sequence, after clamping to the limit."),
	prefillComputedTokens: engineDesc("vllm:request_prefill_kv_computed_tokens", "Prompt tokens of each finished sequence that were not in the cache."),
}

func engineDesc(name, help string) *prometheus.Desc {
	return prometheus.NewDesc(name, help, []string{"model_name", "engine"}, nil)
}

type series struct {
	tokens   [tokenFamilies]histogram
	limit    int
	departed time.Time // zero while the worker is in the fleet
}

// Collector exports vLLM's request-level families, counted from the requests
// that this router served.
type Collector struct {
	mu     sync.Mutex
	series map[Engine]*series
}

// NewCollector returns a collector without series.
func NewCollector() *Collector {
	return &Collector{series: map[Engine]*series{}}
}

// Track tells the collector who is in the fleet, and each model's limit. A model
// that is left out keeps its last limit. Call it on every change, and now and
// then so that departed series expire.
func (c *Collector) Track(engines []Engine, limits map[string]int, now time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, s := range c.series {
		if s.departed.IsZero() {
			s.departed = now
		}
	}
	for _, engine := range engines {
		if c.series[engine] == nil {
			c.series[engine] = &series{}
		}
		c.series[engine].departed = time.Time{}
	}
	maps.DeleteFunc(c.series, func(engine Engine, s *series) bool {
		if limit, known := limits[engine.Model]; known {
			s.limit = limit
		}
		return !s.departed.IsZero() && now.Sub(s.departed) > departedSeriesLife
	})
}

// Observe counts a finished engine call.
func (c *Collector) Observe(engine Engine, report *Report) {
	c.mu.Lock()
	defer c.mu.Unlock()
	s, usage := c.series[engine], report.Usage
	// The usage of several sequences does not tell the length of each.
	if s == nil || usage == nil || report.Sequences != 1 {
		return
	}
	observe := func(family tokenFamily, tokens int) { s.tokens[family].observe(tokenLadder, float64(tokens)) }
	observe(promptTokens, usage.Prompt)
	observe(generationTokens, usage.Completion)
	observe(maxGenerationTokens, usage.Completion)
	if report.MaxTokens > 0 {
		observe(paramsMaxTokens, report.MaxTokens)
	}
	if usage.Cached != nil {
		observe(prefillComputedTokens, max(0, usage.Prompt-*usage.Cached))
	}
}

// Describe implements prometheus.Collector.
func (c *Collector) Describe(descs chan<- *prometheus.Desc) {
	for _, desc := range tokenDescs {
		descs <- desc
	}
}

// Collect implements prometheus.Collector.
func (c *Collector) Collect(out chan<- prometheus.Metric) {
	for _, metric := range c.snapshot() {
		out <- metric
	}
}

func (c *Collector) snapshot() (metrics []prometheus.Metric) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for engine, s := range c.series {
		for family, desc := range tokenDescs {
			metrics = append(metrics, s.tokens[family].metric(desc, tokenBounds(s.limit), engine.Model, engine.Worker))
		}
	}
	return metrics
}
