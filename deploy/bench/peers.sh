#!/usr/bin/env bash
# Installs the routers that Flotilla is compared with, a virtual environment
# each, and prints the directory that holds them. Quick when they are there.
set -euo pipefail

PEERS=(vllm-router==0.1.17 sglang-router==0.3.2 smg==1.13.0)

peers_dir=${PEERS_DIR:-${XDG_CACHE_HOME:-$HOME/.cache}/flotilla/peers}

for peer in "${PEERS[@]}"; do
  venv=$peers_dir/${peer%%==*}
  if [[ -e $venv/.installed && $(<"$venv/.installed") == "$peer" ]]; then continue; fi
  echo "Installing $peer in $venv" >&2
  "$(dirname "$0")/../dependencies.sh" python >&2
  python3 -m venv --clear "$venv"
  "$venv/bin/pip" install --quiet --disable-pip-version-check "$peer" >&2
  echo "$peer" >"$venv/.installed"
done
echo "$peers_dir"
