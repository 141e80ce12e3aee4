#!/usr/bin/env bash
# Prints the path of an nginx binary, and fetches one if there is none.
set -euo pipefail

unpacked=${XDG_CACHE_HOME:-$HOME/.cache}/flotilla/nginx
PATH=$PATH:/usr/sbin:$unpacked/usr/sbin

if command -v nginx; then exit; fi
if command -v apt-get >/dev/null; then
  # Installing Debian's package would start a web server on port 80, so it is only
  # unpacked. Older releases have the binary in nginx-light.
  echo "Unpacking nginx in $unpacked" >&2
  mkdir -p "$unpacked"
  cd "$unpacked"
  apt-get download -qq nginx nginx-light >&2 || {
    echo "Run apt-get update as root, then try again." >&2
    exit 1
  }
  for package in ./*.deb; do dpkg --extract "$package" .; done
  rm ./*.deb
else
  "$(dirname "$0")/../dependencies.sh" nginx
fi
command -v nginx
