# The routing benchmark. Lengths, times and rates are those of the full-size
# system; each workload's scale fits it to a small host.

# Plausible for a model of 8 billion parameters on a large GPU; not measured from one.
fleet:
  engines: 8
  step_time: 10ms
  prefill_rate: 20000
  context_token_time: 40ns
  kv_cache_tokens: 524288
  max_model_len: 131072
  max_num_batched_tokens: 2048

# Runs offer this share of sustained_rate, which is the most requests a second
# at which any peer keeps the target. "flotilla-bench calibrate" rewrites it.
load: 0.85

# A target's mean is about five times a request's time on an idle fleet. A trace's
# rate counts requests of its mean length, so that every window is a like load.
workloads:
  - name: trace
    source: trace
    requests: 1400
    warm_up: 0.3
    scale: {shrink: 16, speedup: 12}
    target: {first_token_p99: 20s, end_to_end_mean: 20s}
    sustained_rate: 9.51
  - name: trace-unequal
    source: trace
    half_speed_engines: 4
    requests: 1200
    warm_up: 0.3
    scale: {shrink: 16, speedup: 16}
    target: {first_token_p99: 30s, end_to_end_mean: 30s}
    sustained_rate: 7.00
  - name: chat
    source: chat
    requests: 1700
    warm_up: 0.35
    scale: {shrink: 16, speedup: 12}
    target: {first_token_p99: 10s, end_to_end_mean: 15s}
    sustained_rate: 14.70
  - name: shared-prefixes
    source: shared-prefixes
    requests: 1200
    warm_up: 0.4
    scale: {shrink: 16, speedup: 13}
    target: {first_token_p99: 10s, end_to_end_mean: 15s}
    sustained_rate: 12.00
  - name: hot-prefix
    source: hot-prefix
    requests: 1200
    warm_up: 0.3
    scale: {shrink: 16, speedup: 8}
    target: {first_token_p99: 10s, end_to_end_mean: 15s}
    sustained_rate: 19.05
  - name: no-sharing
    source: no-sharing
    requests: 1100
    warm_up: 0.25
    scale: {shrink: 16, speedup: 13}
    target: {first_token_p99: 10s, end_to_end_mean: 15s}
    sustained_rate: 12.86
  - name: long-outputs
    source: long-outputs
    requests: 1000
    warm_up: 0.35
    scale: {shrink: 96, speedup: 32}
    target: {first_token_p99: 20s, end_to_end_mean: 100s}
    sustained_rate: 5.30
  - name: groups
    source: groups
    requests: 1280
    warm_up: 0.25
    scale: {shrink: 32, speedup: 12}
    target: {first_token_p99: 10s, end_to_end_mean: 30s}
    sustained_rate: 18.29
