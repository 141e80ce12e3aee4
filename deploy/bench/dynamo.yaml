# The routing benchmark on Dynamo's mock engines, in the form of routing.yaml. These engines
# do not shrink with a workload, so lengths are as shrunk. Times and rates are before speedup.

dynamo_mockers:
  speed: 0.5 # of an H200's
fleet:
  engines: 4
  kv_cache_tokens: 262144
  max_model_len: 65536
  max_num_batched_tokens: 8192
  max_num_seqs: 256

load: 0.85

workloads:
  - name: trace
    source: trace
    requests: 1200
    warm_up: 0.2
    scale: {shrink: 4, speedup: 1}
    target: {first_token_p99: 5s, end_to_end_mean: 6s}
    sustained_rate: 23.53

  # These rates are estimates, not measured. The capacity part gives the right ones.
  - {name: trace-unequal, source: trace, half_speed_engines: 2, requests: 1200, warm_up: 0.3, scale: {shrink: 4, speedup: 1},
     target: {first_token_p99: 5s, end_to_end_mean: 6s}, sustained_rate: 17}
  - {name: chat, source: chat, requests: 1200, warm_up: 0.3, scale: {shrink: 4, speedup: 1},
     target: {first_token_p99: 5s, end_to_end_mean: 6s}, sustained_rate: 25}
  - {name: shared-prefixes, source: shared-prefixes, requests: 1200, warm_up: 0.3, scale: {shrink: 4, speedup: 1},
     target: {first_token_p99: 5s, end_to_end_mean: 6s}, sustained_rate: 22}
  - {name: hot-prefix, source: hot-prefix, requests: 1200, warm_up: 0.3, scale: {shrink: 4, speedup: 1},
     target: {first_token_p99: 5s, end_to_end_mean: 6s}, sustained_rate: 45}
  - {name: no-sharing, source: no-sharing, requests: 1200, warm_up: 0.3, scale: {shrink: 4, speedup: 1},
     target: {first_token_p99: 5s, end_to_end_mean: 6s}, sustained_rate: 30}
  - {name: long-outputs, source: long-outputs, requests: 1200, warm_up: 0.3, scale: {shrink: 4, speedup: 1},
     target: {first_token_p99: 5s, end_to_end_mean: 20s}, sustained_rate: 12}
  - {name: groups, source: groups, requests: 1200, warm_up: 0.3, scale: {shrink: 4, speedup: 1},
     target: {first_token_p99: 5s, end_to_end_mean: 6s}, sustained_rate: 30}
  - {name: short-prompts, source: short-prompts, requests: 1200, warm_up: 0.3, scale: {shrink: 4, speedup: 1},
     target: {first_token_p99: 5s, end_to_end_mean: 6s}, sustained_rate: 60}
  - {name: code-completions, source: code-completions, requests: 1200, warm_up: 0.3, scale: {shrink: 4, speedup: 1},
     target: {first_token_p99: 5s, end_to_end_mean: 6s}, sustained_rate: 60}
