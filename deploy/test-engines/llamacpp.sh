#!/usr/bin/env bash
# Real llama.cpp on a CPU, with a small model, for tests and the demo.
#
#   llamacpp.sh setup              install both (a minute or two); quick when already there
#   llamacpp.sh serve [FLAG...]    serve the model, quantised to 8 bits
#   llamacpp.sh exact [FLAG...]    serve it so that its text does not depend on batching or caching
set -euo pipefail
here=$(dirname "${BASH_SOURCE[0]}")
# shellcheck source=deploy/test-engines/common.sh
source "$here/common.sh"

version=9222
env_dir=$ENGINES_DIR/llamacpp-$version

setup() {
  [[ -e $env_dir/.complete ]] && return
  say "Installing llama.cpp $version and $TEST_MODEL in $env_dir"
  local build='cpu*'
  if [[ $(uname) == Darwin ]]; then build='*'; fi
  conda_env "$env_dir" "llama.cpp=$version=$build"

  local converter=$env_dir/converter
  "$here/../dependencies.sh" python
  python3 -m venv "$converter"
  "$converter/bin/pip" install --quiet --disable-pip-version-check gguf==0.19.0 huggingface_hub safetensors >&2
  "$converter/bin/python" "$here/make_gguf.py" "$TEST_MODEL" "$env_dir/smollm2-f16.gguf" >&2
  rm -rf "$converter"

  local log=$env_dir/quantize.log
  "$env_dir/bin/llama-quantize" "$env_dir/smollm2-f16.gguf" "$env_dir/smollm2-q8.gguf" Q8_0 >"$log" 2>&1 || { tail "$log" >&2 && exit 1; }
  touch "$env_dir/.complete"
}

# One thread each, because several engines share the machine and their threads spin.
serve() {
  export OMP_NUM_THREADS=1
  exec "$env_dir/bin/llama-server" --host 127.0.0.1 --threads 1 --metrics --model "$env_dir/smollm2-$1.gguf" "${@:2}"
}

case ${1:-} in
  setup) setup ;;
  serve) serve q8 "${@:2}" ;;
  exact) serve f16 -fa off -ctk f32 -ctv f32 "${@:2}" ;;
  *) say "usage: $0 setup | serve [FLAG...] | exact [FLAG...]" && exit 2 ;;
esac
