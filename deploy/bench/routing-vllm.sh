#!/usr/bin/env bash
# Compares the routers' cache hits on three real vLLM engines, with multi-turn chats.
# The engines are light (two layers of random weights, on the CPU), so their
# schedulers and caches are real and their speeds are no GPU's. Needs 10 GB of memory.
#
#   routing-vllm.sh [OUT]     logs and results go to OUT (bin/bench-routing-vllm)
#
# ROUTERS and SEEDS narrow the runs, BIN holds Flotilla's binaries, and PORT is the
# first of seven ports.
set -euo pipefail
here=$(dirname "${BASH_SOURCE[0]}")
# shellcheck source=deploy/test-engines/common.sh
source "$here/../test-engines/common.sh"

out=${1:-bin/bench-routing-vllm} bin=${BIN:-bin} port=${PORT:-18400}
read -ra routers <<<"${ROUTERS:-flotilla-auto sglang-router vllm-router smg flotilla-round_robin}"
read -ra seeds <<<"${SEEDS:-1 2}"
host=127.0.0.1 admin_port=$((port + 1)) metrics_port=$((port + 2)) gossip_port=$((port + 3))
engine_urls=("http://$host:"{$((port + 4)),$((port + 5)),$((port + 6))})
engine_pids=() router_pids=()

stop() {
  (($#)) || return 0
  kill "$@" 2>/dev/null || true
  wait "$@" || true
}
trap 'stop "${router_pids[@]}" "${engine_pids[@]}"' EXIT
trap 'exit 130' INT TERM

# await SECONDS COMMAND... repeats the command until it succeeds.
await() {
  local deadline=$((SECONDS + $1)) pid
  until "${@:2}" &>/dev/null; do
    for pid in "${engine_pids[@]}" "${router_pids[@]}"; do
      kill -0 "$pid" 2>/dev/null || deadline=0
    done
    ((SECONDS < deadline)) || { say "Gave up on: ${*:2}. The logs are in $out." && exit 1; }
    sleep 0.5
  done
}

ask() { curl --silent --show-error --fail --max-time 60 "$@"; }

lists_all_engines() {
  (($(ask "$1/workers" | grep -Eo '"state": ?"ready"|"is_healthy": ?true' | wc -l) >= ${#engine_urls[@]}))
}

# A cache of 8,192 tokens holds about seven chats. Development mode adds /reset_prefix_cache.
start_engines() {
  local url
  for url in "${engine_urls[@]}"; do
    VLLM_SERVER_DEV_MODE=1 "$here/../test-engines/vllm.sh" python distilgpt2 --port "${url##*:}" --enable-prompt-tokens-details \
      --load-format dummy --hf-overrides '{"n_layer":2}' --max-model-len 6144 --kv-cache-memory-bytes 100663296 \
      &>"$out/engine-${url##*:}.log" &
    engine_pids+=($!)
  done
  for url in "${engine_urls[@]}"; do
    await 600 ask "$url/health"
    # An engine's first chat is slow, and should be no router's.
    ask "$url/v1/chat/completions" --json '{"messages": [{"role": "user", "content": "Hello"}], "max_tokens": 4}' >/dev/null
  done
}

start_router() {
  local url list=http://$host:$port
  local flags=(--policy cache_aware --worker-startup-check-interval 1 --host "$host" --port "$port"
    --prometheus-host "$host" --prometheus-port "$metrics_port" --worker-urls "${engine_urls[@]}")
  case $1 in
    vllm-router) "$peers/$1/bin/vllm-router" --log-level warning "${flags[@]}" & ;;
    sglang-router) "$peers/$1/bin/python" -m sglang_router.launch_router --log-level warn "${flags[@]}" & ;;
    # Its warm-up would outlast the run.
    smg) "$peers/$1/bin/smg" launch --log-level warn --disable-tokenizer-autoload --worker-warmup-secs 1 "${flags[@]}" & ;;
    *) "$bin/flotilla" router --insecure --policy "${1#flotilla-}" --port "$port" --admin-port "$admin_port" --gossip-port "$gossip_port" & ;;
  esac &>>"$out/$1.log"
  router_pids=($!)
  if [[ $1 == flotilla-* ]]; then
    list=http://$host:$admin_port
    await 60 ask "$list/workers"
    for url in "${engine_urls[@]}"; do
      "$bin/flotilla" worker --insecure --join "$host:$gossip_port" --engine-url "$url" &>>"$out/$1.log" &
      router_pids+=($!)
    done
  fi
  await 60 lists_all_engines "$list"
}

# counts prints the engines' sums of prompt tokens and of those that were cached.
counts() {
  ask "${engine_urls[@]/%//metrics}" |
    awk '/^vllm:prompt_tokens_total/ { all += $2 } /^vllm:prompt_tokens_cached_total/ { cached += $2 } END { print all, cached }'
}

mkdir -p "$out"
peers=$("$here/peers.sh")
"$here/../test-engines/vllm.sh" setup
start_engines
printf '| Router | Seed | Prompt tokens | Cached | Share |\n|---|---|---|---|---|\n' | tee "$out/results.md"
for seed in "${seeds[@]}"; do
  for router in "${routers[@]}"; do
    ask --request POST "${engine_urls[@]/%//reset_prefix_cache}" >/dev/null
    start_router "$router"
    before=$(counts)
    "$bin/flotilla-bench" run --url "http://$host:$port" --model distilgpt2 --no-reuse --timeout 1m --out "$out/$router.$seed" \
      --workload chat --shrink 16 --think 2s --requests 80 --rate 3 --seed "$seed" --warm-up 0 >/dev/null
    after=$(counts)
    awk '{ printf "| %s | %d | %d | %d | %.1f%% |\n", $1, $2, $5 - $3, $6 - $4, 100 * ($6 - $4) / ($5 - $3) }' \
      <<<"$router $seed $before $after" | tee -a "$out/results.md"
    stop "${router_pids[@]}"
    router_pids=()
  done
done
