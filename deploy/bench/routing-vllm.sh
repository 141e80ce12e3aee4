#!/usr/bin/env bash
# Compares routers' times, cache hits and CPU on three real vLLM engines, with multi-turn chats.
# The engines are light (two narrow layers of random weights, on the CPU), so their
# schedulers and caches are real and their speeds are no GPU's. Needs 10 GB of memory.
#
#   routing-vllm.sh [OUT]     logs and results go to OUT (bin/bench-routing-vllm)
#
# ROUTERS lists flotilla, sglang-router, vllm-router or smg, each with an optional :POLICY.
# Round robin under two routers makes the same choices, so that pair shows what the
# processes cost, apart from any policy. SEEDS, REQUESTS and RATE size the runs, BIN holds
# Flotilla's binaries, and PORT is the first of seven ports.
set -euo pipefail
here=$(dirname "${BASH_SOURCE[0]}")
# shellcheck source=deploy/test-engines/common.sh
source "$here/../test-engines/common.sh"

out=${1:-bin/bench-routing-vllm} bin=${BIN:-bin} port=${PORT:-18400}
read -ra routers <<<"${ROUTERS:-flotilla vllm-router sglang-router flotilla:round_robin vllm-router:round_robin}"
read -ra seeds <<<"${SEEDS:-1 2 3 4 5}"
requests=${REQUESTS:-100} rate=${RATE:-5}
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
    sleep 0.2
  done
}

ask() { curl --silent --show-error --fail --max-time 60 "$@"; }

lists_all_engines() {
  (($(ask "$1/workers" | grep -Eo '"state": ?"ready"|"is_healthy": ?true' | wc -l) >= ${#engine_urls[@]}))
}

# A cache of 8,192 tokens holds about seven chats. It needs no reset, since every run has new words.
# Nor may it have one: that takes development mode, in which sidecars measure the weights every 3 s.
# The model runs in the core's own process, as two processes would spin while they wait for each other.
start_engines() {
  local url
  for url in "${engine_urls[@]}"; do
    VLLM_ENABLE_V1_MULTIPROCESSING=0 "$here/../test-engines/vllm.sh" python distilgpt2 --port "${url##*:}" --enable-prompt-tokens-details \
      --load-format dummy --hf-overrides '{"n_layer":2,"n_embd":256,"n_head":4}' \
      --max-model-len 6144 --kv-cache-memory-bytes 33554432 --distributed-executor-backend uni \
      &>"$out/engine-${url##*:}.log" &
    engine_pids+=($!)
  done
  for url in "${engine_urls[@]}"; do
    await 600 ask "$url/health"
    # An engine's first chats are slow, and should be no router's.
    chats "$url" "$out/warm-up" --requests 12 --rate 20
  done
}

# chats URL OUT FLAG... has short answers, since the work that a router can save is prefill.
chats() {
  "$bin/flotilla-bench" run --url "$1" --out "$2" --model distilgpt2 --no-reuse --timeout 1m --warm-up 0 \
    --workload chat --shrink 16 --output-tokens 64 --think 2s --cut-off "${@:3}" >/dev/null
}

start_router() {
  local url list=http://$host:$port program=${1%%:*} policy=cache_aware
  if [[ $1 == *:* ]]; then policy=${1#*:}; fi
  local flags=(--policy "$policy" --worker-startup-check-interval 1 --host "$host" --port "$port"
    --prometheus-host "$host" --prometheus-port "$metrics_port" --worker-urls "${engine_urls[@]}")
  case $program in
    vllm-router) "$peers/$program/bin/vllm-router" --log-level warning "${flags[@]}" & ;;
    sglang-router) "$peers/$program/bin/python" -m sglang_router.launch_router --log-level warn "${flags[@]}" & ;;
    # Its warm-up would outlast the run.
    smg) "$peers/$program/bin/smg" launch --log-level warn --disable-tokenizer-autoload --worker-warmup-secs 1 "${flags[@]}" & ;;
    flotilla) "$bin/flotilla" router --insecure --policy "$policy" --port "$port" --admin-port "$admin_port" --gossip-port "$gossip_port" & ;;
  esac &>>"$out/$1.log"
  router_pids=($!)
  if [[ $program == flotilla ]]; then
    list=http://$host:$admin_port
    await 60 ask "$list/workers"
    for url in "${engine_urls[@]}"; do
      "$bin/flotilla" worker --insecure --join "$host:$gossip_port" --engine-url "$url" &>>"$out/$1.log" &
      router_pids+=($!)
    done
  fi
  await 60 lists_all_engines "$list"
}

# cpu PID... prints the CPU seconds that these processes have used, without their children.
cpu() {
  local pid
  for pid in "$@"; do sed 's/.*) //' "/proc/$pid/stat"; done |
    awk -v hertz="$(getconf CLK_TCK)" '{ ticks += $12 + $13 } END { print ticks / hertz }'
}

descendants() {
  local pid child
  for pid in "$@"; do
    for child in $(pgrep -P "$pid"); do echo "$child" && descendants "$child"; done
  done
}

# counts prints a line for each of the counters that counts.csv has.
counts() {
  local cores router_children
  mapfile -t cores < <(descendants "${engine_pids[@]}")
  mapfile -t router_children < <(descendants "${router_pids[0]}")
  ask "${engine_urls[@]/%//metrics}" |
    awk '/^vllm:prompt_tokens_total/ { all += $2 } /^vllm:prompt_tokens_cached_total/ { cached += $2 } END { print all; print cached }'
  cpu "${cores[@]}"
  cpu "${engine_pids[@]}"
  cpu "${router_pids[0]}" "${router_children[@]}"
  cpu "${router_pids[@]:1}"
}

measure() {
  local router=$1 seed=$2 before after
  start_router "$router"
  before=$(counts)
  printf '%s, seed %s, at %d s: ' "$router" "$seed" "$SECONDS" >&2
  chats "http://$host:$port" "$out/$router.$seed" --requests "$requests" --rate "$rate" --seed "$seed"
  after=$(counts)
  paste <(echo "$before") <(echo "$after") |
    awk -v row="$router,$seed" '{ row = row "," ($2 - $1) } END { print row }' >>"$out/counts.csv"
  stop "${router_pids[@]}"
  router_pids=()
  python3 "$here/routing-vllm-summary.py" "$out" >"$out/results.md"
}

for router in "${routers[@]}"; do
  [[ $router =~ ^(flotilla|sglang-router|vllm-router|smg)(:.+)?$ ]] ||
    fail "ROUTERS has \"$router\". Use flotilla, sglang-router, vllm-router or smg, each with an optional :POLICY."
done
mkdir -p "$out"
peers=$("$here/peers.sh")
"$here/../test-engines/vllm.sh" setup
start_engines
echo name,seed,prompt,cached,cores,frontends,router,sidecars >"$out/counts.csv"
for seed in "${seeds[@]}"; do
  for router in "${routers[@]}"; do measure "$router" "$seed"; done
  # The order rotates, so that a drift in the host's speed favours no router.
  routers=("${routers[@]:1}" "${routers[0]}")
done
cat "$out/results.md"
