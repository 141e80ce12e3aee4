#!/usr/bin/env bash
# Real Slurm for tests, from Debian or Ubuntu. It is only downloaded: a test installs it in a root of its own.
#
#   slurm.sh setup    fetch it, and what this machine lacks for it (as root); quick when already there
#   slurm.sh path     print the directory of the packages
set -euo pipefail
# shellcheck source=deploy/test-engines/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

packages=$ENGINES_DIR/slurm

download_slurm() {
  say "Downloading Slurm to $packages"
  mkdir -p "$packages/partial"
  apt-get install -qq -y --download-only --reinstall --no-install-recommends \
    -o Dir::Cache::Archives="$packages" -o APT::Sandbox::User=root munge slurmctld slurmd slurm-client
}

case ${1:-} in
  setup) ensure "$packages" "$(declare -f download_slurm)" download_slurm ;;
  path) echo "$packages" ;;
  *) say "usage: $0 setup | path" && exit 2 ;;
esac
