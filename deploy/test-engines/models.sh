#!/usr/bin/env bash
# The models that real engines serve. docs/testing.md says what each is good for.
#
#   models.sh setup MODEL...    make distilgpt2, scripted or smollm2; quick when already there
#   models.sh path MODEL        print its folder, which holds MODEL.gguf
set -euo pipefail
here=$(dirname "${BASH_SOURCE[0]}")
# shellcheck source=deploy/test-engines/common.sh
source "$here/common.sh"

env_dir=$ENGINES_DIR/model-makers
requirements=$here/models/requirements.txt

install_makers() {
  say "Installing the makers of models in $env_dir"
  conda_env "$env_dir" python=3.11 pip
  pip_exactly "$env_dir" --requirement "$requirements"
}

make_model() {
  ensure "$env_dir" "$(<"$requirements")" install_makers
  say "Making $1 in $MODELS_DIR/$1"
  mkdir -p "$MODELS_DIR/$1"
  "$env_dir/bin/python" -B "$here/models/make_$1.py" "$MODELS_DIR/$1"
}

setup() {
  local model
  for model in "$@"; do
    [[ -e $here/models/make_$model.py ]] || fail "There is no model \"$model\". Name distilgpt2, scripted or smollm2."
    ensure "$MODELS_DIR/$model" "$(cat "$requirements" "$here"/models/{gguf_file,"make_$model"}.py)" make_model "$model"
  done
}

case ${1:-}:$# in
  setup:*) setup "${@:2}" ;;
  path:2) echo "$MODELS_DIR/$2" ;;
  *) say "usage: $0 setup MODEL... | path MODEL" && exit 2 ;;
esac
