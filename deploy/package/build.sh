#!/usr/bin/env bash
# Builds flotilla for other machines, on Debian or a relative.
#
#   build.sh dynamic FILE    linked against this system's libzmq and C library
#   build.sh static FILE     needing no library, so that it runs on any Linux and in any image
set -euo pipefail
here=$(dirname "$0")
output=$(realpath -m "${2:?usage: $0 dynamic|static FILE}")
cd "$here/../.."
deploy/dependencies.sh libzmq

read -r version commit < <(deploy/package/version.sh)
flags="-s -w -X main.version=$version -X main.commit=$commit"

# static_flags prints what the C linker needs to take libzmq from its archive.
static_flags() {
  local archive library
  archive=$(cc -print-file-name=libzmq.a)
  if [[ ! -f $archive ]]; then
    echo "A static build needs libzmq.a, which Debian and Ubuntu have in libzmq3-dev." >&2
    exit 1
  fi
  printf -- '-static'
  # Kerberos has no archive. libzmq calls it only for a socket that was set to use
  # GSSAPI, whatever a peer sends, and none of ours is.
  nm --undefined-only "$archive" 2>/dev/null | awk '$2 ~ /^(gss|GSS)_/ && !seen[$2]++ { printf " -Wl,-u,abort,--defsym,%s=abort", $2 }'
  for library in sodium pgm norm protokit bsd md stdc++; do
    if [[ -f $(cc -print-file-name="lib$library.a") ]]; then printf ' -l%s' "$library"; fi
  done
  # The map tells notices.sh which archives went in.
  printf ' -lm -Wl,-Map,%s.map' "$output"
}

case $1 in
  dynamic) ;;
  static)
    deploy/dependencies.sh g++ # for libstdc++.a
    flags+=" -linkmode external -extldflags '$(static_flags)'"
    ;;
  *) echo "usage: $0 dynamic|static FILE" >&2 && exit 2 ;;
esac

mkdir -p "$(dirname "$output")"
rm -f "$output" # or Go would skip the link, and write no map
# A static C library cannot look names up, and the linker warns of each function that
# would. None is used for that: netgo resolves in Go, and libzmq is given only addresses.
CGO_ENABLED=1 go build -trimpath -tags netgo,osusergo -ldflags "$flags" -o "$output" ./cmd/flotilla 2>&1 |
  sed -E '/^# flotilla\/cmd\/flotilla$|: in function .*:$|in statically linked applications/d' >&2
