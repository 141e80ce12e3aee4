#!/usr/bin/env bash
# A real Prometheus for tests. Debian's packages are unpacked rather than
# installed, so that no service starts.
#
#   prometheus.sh setup                    fetch it; quick when already there
#   prometheus.sh prometheus|promtool ...  run one of its programs
set -euo pipefail
# shellcheck source=deploy/test-engines/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

root=$ENGINES_DIR/prometheus
PATH=$root/usr/bin:$PATH

setup() {
  [[ -x $root/usr/bin/promtool ]] && return
  if ! command -v apt-get >/dev/null; then
    command -v prometheus >/dev/null && command -v promtool >/dev/null && return
    say "Put prometheus and promtool on the PATH (https://prometheus.io/download) and run this again."
    exit 1
  fi
  mkdir -p "$root"
  cd "$root"
  apt-get download -qq prometheus
  apt-get download -qq promtool 2>/dev/null || true # older releases have it in the first package
  for package in ./*.deb; do dpkg-deb --extract "$package" .; done
  rm ./*.deb
}

case ${1:-} in
  setup) setup ;;
  prometheus | promtool) exec "$@" ;;
  *) say "usage: $0 setup | prometheus [ARG...] | promtool [ARG...]" && exit 2 ;;
esac
