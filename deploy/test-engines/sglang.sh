#!/usr/bin/env bash
# Real SGLang on a CPU, for tests only: its makers do not support this set-up.
#
#   sglang.sh setup                install it over the test vLLM, whose torch it borrows; quick when already there
#   sglang.sh serve [FLAG...]      serve the test model (a few minutes to start)
set -euo pipefail
here=$(dirname "${BASH_SOURCE[0]}")
# shellcheck source=deploy/test-engines/common.sh
source "$here/common.sh"

version=1.0.1
base_dir=$ENGINES_DIR/vllm-0.32.0
env_dir=$ENGINES_DIR/sglang-$version
python=$env_dir/bin/python

setup() {
  "$here/vllm.sh" setup
  [[ -e $env_dir/.complete ]] && return
  say "Installing SGLang $version for the CPU in $env_dir"
  rm -rf "$env_dir"
  "$base_dir/bin/python" -m venv --system-site-packages --without-pip "$env_dir"

  # SGLang's own dependencies would bring CUDA. These are the ones that it imports on a CPU.
  "$python" -m pip install --quiet --no-compile --no-deps "sglang==$version" >&2
  "$python" -m pip install --quiet --no-compile --no-warn-conflicts \
    meteorjson orjson xxhash zstandard IPython scipy distro python-dateutil gguf soundfile easydict >&2

  cat >"$env_dir/lib/python3.11/site-packages/sgl_kernel.py" <<'PYTHON'
"""Lets SGLang import its GPU kernels, none of which the torch_native backend calls."""

from typing import Callable, NoReturn


def __getattr__(name: str) -> Callable[..., NoReturn]:
    if name.startswith("__"):
        raise AttributeError(name)

    def missing(*_args: object, **_kwargs: object) -> NoReturn:
        raise NotImplementedError(f"sgl_kernel.{name} needs a GPU")

    return missing
PYTHON
  touch "$env_dir/.complete"
}

serve() {
  export SGLANG_USE_CPU_ENGINE=1 TORCHDYNAMO_DISABLE=1 OMP_NUM_THREADS=1 SGLANG_HOST_IP=127.0.0.1 GLOO_SOCKET_IFNAME=lo
  export PATH=$env_dir/bin:$base_dir/bin:$PATH
  exec "$python" -m sglang.launch_server --model-path "$TEST_MODEL" --host 127.0.0.1 --device cpu \
    --attention-backend torch_native --dtype float32 --disable-overlap-schedule --max-total-tokens 1024 "$@"
}

case ${1:-} in
  setup) setup ;;
  serve) serve "${@:2}" ;;
  *) say "usage: $0 setup | serve [FLAG...]" && exit 2 ;;
esac
