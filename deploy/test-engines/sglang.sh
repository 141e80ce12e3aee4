#!/usr/bin/env bash
# Real SGLang on a CPU, for tests only: its makers do not support this set-up.
#
#   sglang.sh setup                    install it over the test vLLM, whose torch it borrows; quick when already there
#   sglang.sh serve MODEL [FLAG...]    serve distilgpt2 or scripted; a prefill or decode server transfers with NIXL
set -euo pipefail
here=$(dirname "${BASH_SOURCE[0]}")
# shellcheck source=deploy/test-engines/common.sh
source "$here/common.sh"

env_dir=$ENGINES_DIR/sglang
# Only the servers of a pair see it.
nixl_dir=$ENGINES_DIR/sglang-nixl
nixl=(nixl==1.5.2 nixl-cu12==1.5.2)

install_sglang() {
  say "Installing SGLang for the CPU in $env_dir"
  over_vllm_base "$env_dir"
  pip_exactly "$env_dir" --requirement "$here/sglang/requirements.txt"
  cp "$here/sglang/sgl_kernel.py" "$env_dir/lib/python3.11/site-packages/"
}

install_nixl() {
  pip_exactly "$env_dir" --target "$nixl_dir" "${nixl[@]}"
  cp "$here/sglang/nixl_on_cpu.py" "$nixl_dir/sitecustomize.py"
}

setup() {
  VLLM_RELEASE=0.32 "$here/vllm.sh" setup
  ensure "$env_dir" "$(cat "$here"/sglang/{requirements.txt,sgl_kernel.py})" install_sglang
  ensure "$nixl_dir" "${nixl[*]} $(cat "$here/sglang/nixl_on_cpu.py")" install_nixl
}

serve() {
  local model=$1
  shift
  if [[ " $* " == *" --enable-lora "* ]]; then
    PYTHONPATH=$(cd "$here/sglang/unpinned" && pwd)
    export PYTHONPATH PYTHONDONTWRITEBYTECODE=1
  fi
  if [[ " $* " == *" --disaggregation-mode"* ]]; then
    export PYTHONPATH=$nixl_dir UCX_TLS=tcp,self UCX_NET_DEVICES=lo
    set -- --disaggregation-transfer-backend nixl --disaggregation-decode-retraction-backup cpu_tensor "$@"
  fi
  enter_models "$model"
  export SGLANG_USE_CPU_ENGINE=1 TORCHDYNAMO_DISABLE=1 OMP_NUM_THREADS=1 SGLANG_HOST_IP=127.0.0.1 GLOO_SOCKET_IFNAME=lo
  export PATH=$env_dir/bin:$BASE_VLLM_DIR/bin:$PATH
  exec "$env_dir/bin/python" -m sglang.launch_server --model-path "$model" --host 127.0.0.1 --device cpu \
    --attention-backend torch_native --dtype float32 --disable-overlap-schedule --max-total-tokens 1024 "$@"
}

case ${1:-} in
  setup) setup ;;
  serve) serve "${2:-}" "${@:3}" ;;
  *) say "usage: $0 setup | serve MODEL [FLAG...]" && exit 2 ;;
esac
