#!/usr/bin/env bash
# Records the captures that the tests of internal/worker/engine/vllm replay, each from a real engine.
#
#   record-vllm-adapter.sh [CAPTURE...]    all of them, or those named; half a minute each
#
# The engines listen on PORT, by default 8001. Needs curl.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."
package=./internal/worker/engine/vllm
url=http://127.0.0.1:${PORT:-8001}
ngram='{"method":"ngram","num_speculative_tokens":3,"prompt_lookup_min":1,"prompt_lookup_max":3}'
tuned=(--override-generation-config '{"presence_penalty":0.5,"max_new_tokens":100}')

# record CAPTURE runs in a subshell, which stops its engine.
record() (
  local release frontend flags
  IFS=- read -r release frontend _ <<<"$1"
  case $1 in
    0.32-python) flags=(--max-model-len 4096 --enable-per-request-metrics --speculative-config "$ngram" --per-request-spec-decode-metrics detailed) ;;
    0.32-rust) flags=(--max-model-len 1024) ;;
    0.36-python) flags=(--max-model-len 1024 --enable-per-request-metrics) ;;
    0.36-python-tuned) flags=(--max-model-len 1024 --enable-per-request-metrics "${tuned[@]}" --enable-prompt-token-ids) ;;
    0.36-rust) flags=(--max-model-len 1024 --enable-per-request-metrics "${tuned[@]}") ;;
    *) echo "There is no capture \"$1\". They are the files in $package/testdata, without .json." >&2 && exit 2 ;;
  esac
  export VLLM_RELEASE=$release
  [[ $1 == 0.36-python ]] || export VLLM_SERVER_DEV_MODE=1
  [[ $1 != 0.36-python-tuned && $1 != 0.32-rust ]] || export PYTHONPATH=$PWD/$package/plugin PYTHONDONTWRITEBYTECODE=1
  deploy/test-engines/vllm.sh setup
  deploy/test-engines/vllm.sh "$frontend" scripted --port "${url##*:}" --reasoning-parser qwen3 --enable-prompt-tokens-details "${flags[@]}" &
  engine=$!
  trap 'kill "$engine" && wait "$engine"' EXIT
  until curl --silent --fail --output /dev/null "$url/health"; do
    kill -0 "$engine"
    sleep 1
  done
  rm -f "$package/testdata/$1.json"
  go test -count=1 "$package" -record "$1" -record-from "$url"
)

(($#)) || set -- 0.32-python 0.32-rust 0.36-python 0.36-python-tuned 0.36-rust
for capture; do record "$capture"; done
