#!/usr/bin/env bash
# Installs what is missing of the named dependencies, and says so. It prints
# nothing when all are present.
#
#   deploy/dependencies.sh libzmq|shellcheck|python|make|git|go|ip|chromium ...
#
# libzmq includes the C compiler and pkg-config that cgo needs to use it.
set -euo pipefail

say() { printf '%s\n' "$*" >&2; }
have() { command -v "$1" >/dev/null; }

present() {
  case $1 in
    cc) have "${CC:-cc}" || have gcc ;;
    libzmq) have pkg-config && pkg-config --exists libzmq ;;
    python) have python3 && python3 -c 'import ensurepip' 2>/dev/null ;;
    chromium) have chromium || have chromium-browser || have google-chrome ;;
    *) have "$1" ;;
  esac
}

# package MANAGER DEPENDENCY prints the names of the packages that provide it.
package() {
  case $1:$2 in
    apt-get:cc) echo gcc libc6-dev ;;
    apt-get:libzmq) echo libzmq3-dev ;;
    apt-get:python) echo python3-venv ;;
    apt-get:go) echo golang-go ca-certificates ;;
    dnf:cc) echo gcc glibc-devel ;;
    dnf:pkg-config) echo pkgconf-pkg-config ;;
    dnf:libzmq | zypper:libzmq) echo zeromq-devel ;;
    dnf:shellcheck) echo ShellCheck ;;
    dnf:python) echo python3 ;;
    dnf:go) echo golang ;;
    brew:libzmq | pacman:libzmq) echo zeromq ;;
    apk:cc) echo gcc musl-dev ;;
    apk:libzmq) echo zeromq-dev ;;
    apk:python | zypper:python) echo python3 ;;
    apk:pkg-config | brew:pkg-config | pacman:pkg-config) echo pkgconf ;;
    dnf:ip) echo iproute ;;
    *:ip) echo iproute2 ;;
    *:cc) echo gcc ;;
    *) echo "$2" ;;
  esac
}

find_manager() {
  local manager
  for manager in apt-get dnf brew pacman apk zypper; do
    if have "$manager"; then
      echo "$manager"
      return
    fi
  done
}

ask_operator() {
  say "Run this as root, then try again:"
  say "    $*"
  exit 1
}

# as_root COMMAND... fails if there is no way to become root.
as_root() {
  if [[ $(id -u) == 0 ]]; then "$@"; else have sudo && sudo "$@"; fi
}

install() {
  local manager=$1
  shift
  case $manager in
    apt-get)
      # One stale source fails the update, yet the packages may be within reach.
      as_root apt-get update -qq || true
      as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends -o DPkg::Lock::Timeout=120 "$@" ||
        ask_operator "apt-get update && apt-get install $*"
      ;;
    dnf) as_root dnf install -y "$@" || ask_operator "dnf install $*" ;;
    brew) brew install "$@" ;;
    pacman) ask_operator "pacman -S $*" ;;
    apk) ask_operator "apk add $*" ;;
    zypper) ask_operator "zypper install $*" ;;
  esac
}

missing=()
for wanted in "$@"; do
  parts=("$wanted")
  if [[ $wanted == libzmq ]]; then parts=(cc pkg-config libzmq); fi
  for part in "${parts[@]}"; do
    present "$part" || missing+=("$part")
  done
done
if ((${#missing[@]} == 0)); then exit 0; fi

manager=$(find_manager)
if [[ -z $manager ]]; then
  say "Missing: ${missing[*]}. Install with your package manager (libzmq with its headers), then try again."
  exit 1
fi
packages=()
for part in "${missing[@]}"; do
  read -ra names <<<"$(package "$manager" "$part")"
  packages+=("${names[@]}")
done
say "Missing: ${missing[*]}. Installing with $manager: ${packages[*]}"
install "$manager" "${packages[@]}" >&2

for part in "${missing[@]}"; do
  if ! present "$part"; then
    say "$part is still not found after installing it: check PATH and PKG_CONFIG_PATH."
    exit 1
  fi
done
