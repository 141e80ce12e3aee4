# shellcheck shell=bash
# Shared by the scripts that set up and start real engines on a CPU.

# Everything that is downloaded or built lives here, outside the checkout.
ENGINES_DIR=${ENGINES_DIR:-${XDG_CACHE_HOME:-$HOME/.cache}/flotilla/engines}
TEST_MODEL=HuggingFaceTB/SmolLM2-135M-Instruct
export ENGINES_DIR TEST_MODEL

say() { printf '%s\n' "$*" >&2; }

# conda_env DIR PACKAGE... makes a fresh conda-forge environment in DIR.
conda_env() {
  local dir=$1
  shift
  if ! command -v micromamba >/dev/null; then
    say "The test engines come from conda-forge, and micromamba is missing."
    say "Install it (https://mamba.readthedocs.io) and run this again."
    exit 1
  fi
  rm -rf "$dir"
  micromamba create --quiet --yes --prefix "$dir" --override-channels --channel conda-forge "$@" >&2
}
