#!/usr/bin/env bash
# Prints the licences of all that is linked into a binary from build.sh.
#
#   notices.sh BINARY
set -euo pipefail
binary=$(realpath "${1:?usage: $0 BINARY}")
cd "$(dirname "$0")/../.."

section() { printf '\n==== %s ====\n\n' "$*"; }

# go_notices NAME DIRECTORY
go_notices() {
  local files
  mapfile -t files < <(find "$2/" -maxdepth 1 -type f \( -iname 'licen[cs]e*' -o -iname 'copying*' -o -iname 'notice*' \) | sort)
  if ((${#files[@]} == 0)); then
    echo "$1 has no licence in $2" >&2
    exit 1
  fi
  section "$1"
  cat "${files[@]}"
}

# owner FILE prints its package, which may know it from before /lib became /usr/lib.
owner() {
  local path
  path=$(realpath "$1")
  { dpkg-query --search "$path" 2>/dev/null || dpkg-query --search "${path#/usr}"; } | sed 's/: .*//'
}

c_notices() {
  local archive package copyrights=()
  printf '\nThe C libraries below are linked statically and unchanged. Some are under the LGPL: their source is the\n'
  printf 'source package named with each, and "make static" links Flotilla against a changed one.\n'
  while read -r package; do
    section "$(dpkg-query --show --showformat '${Package}, from the source package ${source:Package} ${source:Version}' "$package")"
    copyrights+=("/usr/share/doc/${package%:*}/copyright")
    cat "${copyrights[-1]}"
  done < <(grep -o '^/[^ (]*\.a(' "$binary.map" | tr -d '(' | sort -u | while read -r archive; do owner "$archive"; done | sort -u)
  # Debian's copyright files only point to these.
  grep -ho '/usr/share/common-licenses/[A-Za-z0-9.-]*[A-Za-z0-9]' "${copyrights[@]}" | sort -u | while read -r licence; do
    if [[ -f $licence ]]; then section "$licence" && cat "$licence"; fi
  done
}

echo "This build of Flotilla contains the following software."
root=$(go env GOROOT)
if [[ ! -f $root/LICENSE ]]; then
  section Go && cat "/usr/share/doc/$(owner "$root/bin/go")/copyright" # where Debian's Go has it
else
  go_notices Go "$root"
fi
go version -m "$binary" | awk '$1 == "dep" { print $2 }' | xargs go list -m -f '{{.Path}}@{{.Version}} {{.Dir}}' |
  while read -r module directory; do go_notices "$module" "$directory"; done
if [[ -f $binary.map ]]; then c_notices; fi
