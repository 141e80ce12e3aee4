# The benchmark of roles. The engines, workloads and rates are those of routing.yaml, which explains them.

fleet:
  engines: 8
  step_time: 6.1ms
  prefill_rate: 65800
  context_token_time: 29ns
  sequence_time: 4.8us
  prefill_square_ns: 0.42
  request_time: 10.4ms
  jitter: 0.06
  drift: 0.06
  kv_cache_tokens: 945029
  max_model_len: 131072
  max_num_batched_tokens: 8192
  max_num_seqs: 1024
  link:
    gigabits: 400 # a port for each GPU
    token_bytes: 131072 # keys and values, of 32 layers with 8 heads of 128 numbers of 2 bytes
    latency: 2ms # chosen, not measured

load: 0.85

routers:
  - flotilla-any
  - sglang-router
  - vllm-router
  - vllm-router-5p3d
  - vllm-router-4p4d
  - flotilla-auto
  - flotilla-any-slow-link
  - flotilla-5p3d
  - flotilla-4p4d

workloads:
  - name: trace
    source: trace
    requests: 1400
    warm_up: 0.3
    scale: {shrink: 4, speedup: 4}
    target: {first_token_p99: 15s, end_to_end_mean: 13s}
    sustained_rate: 16.00
  - name: short-prompts
    source: short-prompts
    requests: 2400
    warm_up: 0.45
    scale: {shrink: 2, speedup: 0.8}
    target: {first_token_p99: 2s, end_to_end_mean: 7s}
    sustained_rate: 185.00
