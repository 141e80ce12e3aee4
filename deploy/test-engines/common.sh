# shellcheck shell=bash
# Shared by the scripts that set up and start real engines on a CPU.

# Everything that is downloaded or built lives here, outside the checkout.
ENGINES_DIR=${ENGINES_DIR:-${XDG_CACHE_HOME:-$HOME/.cache}/flotilla/engines}
# The engines are started in this folder, so its path must hold from anywhere.
[[ $ENGINES_DIR == /* ]] || ENGINES_DIR=$PWD/$ENGINES_DIR
# Folders in it are replaced, so a MODELS_DIR that the user has set for their own models is ignored.
MODELS_DIR=${SCRATCH_MODELS_DIR:-$ENGINES_DIR/models}
# The vLLM that the others borrow torch from. It is the last release with a build for CPUs.
BASE_VLLM_DIR=$ENGINES_DIR/vllm-0.32
export ENGINES_DIR MODELS_DIR BASE_VLLM_DIR

say() { printf '%s\n' "$@" >&2; }
fail() { say "$@" && exit 1; }

# ensure DIR RECIPE COMMAND... runs the command to fill DIR, unless DIR was made whole from
# the same recipe: any text that changes with the pins. A run that was broken off starts afresh.
ensure() {
  local dir=$1 stamp
  stamp=$(cksum <<<"$2")
  if [[ -e $dir/.complete && $(<"$dir/.complete") == "$stamp" ]]; then return; fi
  rm -rf "$dir"
  "${@:3}" >&2
  echo "$stamp" >"$dir/.complete"
}

# conda_env DIR PACKAGE... makes a conda-forge environment in DIR, which ensure has cleared.
conda_env() {
  local dir=$1
  shift
  command -v micromamba >/dev/null ||
    fail "The engines come from conda-forge, and micromamba is missing." "Install it (https://mamba.readthedocs.io) and run this again."
  micromamba create --quiet --yes --prefix "$dir" --override-channels --channel conda-forge "$@" >&2
}

# pip_exactly DIR ARG... installs the named packages in an environment, and nothing that they depend on.
pip_exactly() {
  "$1/bin/python" -m pip install --quiet --disable-pip-version-check --root-user-action ignore --no-compile --no-deps "${@:2}"
}

# over_vllm_base DIR makes an environment that has the base vLLM's packages behind its own.
over_vllm_base() { "$BASE_VLLM_DIR/bin/python" -m venv --system-site-packages --without-pip "$1"; }

# enter_models MODEL changes to the folder in which MODEL names a test model. An engine then
# calls the model by that name alone, so neither its replies nor recordings of them hold a path.
enter_models() {
  [[ -e $MODELS_DIR/$1/.complete ]] || fail "There is no model \"$1\". Run this script's setup, and then name distilgpt2 or scripted."
  cd "$MODELS_DIR" || exit
  export HF_HUB_OFFLINE=1
}
