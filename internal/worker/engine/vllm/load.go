package vllm

import (
	"context"
	"strconv"

	"flotilla/internal/protocol"
	"flotilla/internal/worker/engine"
)

const (
	runningGauge, waitingGauge, kvUsageGauge = "vllm:num_requests_running", "vllm:num_requests_waiting", "vllm:kv_cache_usage_perc"
	promptCounter, outputCounter             = "vllm:prompt_tokens_total", "vllm:generation_tokens_total"
	cacheConfig                              = "vllm:cache_config_info"
)

// learnRanks reads the number of data-parallel ranks, which have a series each,
// and the size of their caches. The Rust frontend does not tell the size.
func (v *adapter) learnRanks(ctx context.Context) error {
	found, err := engine.Scrape(ctx, v.client, runningGauge, cacheConfig)
	if ranks := len(found[runningGauge]); ranks > 1 {
		v.traits.Ranks = ranks
	}
	for _, config := range found[cacheConfig] {
		v.traits.KVCacheTokens, _ = strconv.Atoi(config.Labels["kv_cache_size_tokens"])
	}
	if engine.IsUnreachable(err) {
		return err
	}
	return nil // an engine can serve without its metrics
}

func (v *adapter) Load(ctx context.Context) (*engine.Load, error) {
	found, err := engine.Scrape(ctx, v.client, runningGauge, waitingGauge, kvUsageGauge, promptCounter, outputCounter)
	if found.KeepRank(v.client, "engine"); len(found[runningGauge]) == 0 {
		return nil, err
	}
	return &engine.Load{
		EngineLoad: protocol.EngineLoad{Running: int(found.Sum(runningGauge)), Waiting: int(found.Sum(waitingGauge)), KVUsage: found.Mean(kvUsageGauge)},
		// The token counters rest during a chunked prefill, but the cache fills.
		Progress: found.Sum(promptCounter, outputCounter, kvUsageGauge),
	}, nil
}
