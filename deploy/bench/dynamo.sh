#!/usr/bin/env bash
# Installs Dynamo beside the other peers, with a tokenizer and timings for its mock
# engines, and prints the directory that holds the peers. Quick when it is there.
#
# It starts nothing of Dynamo's. That listens on every interface, so leave starting it
# to flotilla-bench, which enters a network namespace first.
set -euo pipefail
here=$(dirname "${BASH_SOURCE[0]}")
# shellcheck source=deploy/test-engines/common.sh
source "$here/../test-engines/common.sh"

DYNAMO=ai-dynamo==1.6.1
UV=uv==0.14.0

peers_dir=$("$here/peers.sh")
venv=$peers_dir/dynamo

install_dynamo() {
  say "Installing $DYNAMO in $venv"
  "$here/../test-engines/models.sh" setup distilgpt2
  python3 -m venv "$venv"
  # uv can leave a dependency out. aisimulate has no wheel, and the mock engines do not need it.
  pip_exactly "$venv" "$UV"
  echo 'aisimulate ; sys_platform == "never"' >"$venv/overrides.txt"
  "$venv/bin/uv" pip install --quiet --python "$venv/bin/python" --compile-bytecode --only-binary :all: --override "$venv/overrides.txt" "$DYNAMO"
  "$venv/bin/python" "$here/dynamo_files.py" "$MODELS_DIR/distilgpt2" "$venv"
}

"$here/../dependencies.sh" ip >&2
ensure "$venv" "$DYNAMO $(<"$here/dynamo_files.py")" install_dynamo
echo "$peers_dir"
