#!/usr/bin/env bash
# Real llama.cpp on a CPU, for tests and the demo.
#
#   llamacpp.sh setup                    install it and the test models (a minute); quick when already there
#   llamacpp.sh program                  install it alone, and print the path of llama-server
#   llamacpp.sh serve MODEL [FLAG...]    serve distilgpt2 or scripted, so that its text does not depend on batching or caching
set -euo pipefail
here=$(dirname "${BASH_SOURCE[0]}")
# shellcheck source=deploy/test-engines/common.sh
source "$here/common.sh"

version=9222
env_dir=$ENGINES_DIR/llamacpp-$version

install_llamacpp() {
  say "Installing llama.cpp $version in $env_dir"
  local build='cpu*'
  if [[ $(uname) == Darwin ]]; then build='*'; fi
  conda_env "$env_dir" "llama.cpp=$version=$build"
}

# One thread each, because several engines share the machine and their threads spin.
serve() {
  local model=$1
  shift
  enter_models "$model"
  export OMP_NUM_THREADS=1
  exec "$env_dir/bin/llama-server" --host 127.0.0.1 --threads 1 --metrics -fa off -ctk f32 -ctv f32 --model "$model/$model.gguf" "$@"
}

case ${1:-} in
  setup) ensure "$env_dir" "$version" install_llamacpp; "$here/models.sh" setup distilgpt2 scripted ;;
  program) ensure "$env_dir" "$version" install_llamacpp; echo "$env_dir/bin/llama-server" ;;
  serve) serve "${2:-}" "${@:3}" ;;
  *) say "usage: $0 setup | program | serve MODEL [FLAG...]" && exit 2 ;;
esac
