#!/usr/bin/env bash
# Prints the checkout's version and commit, in a form that dpkg orders correctly:
#
#   1.2.0                    at the tag v1.2.0
#   1.2.0+7.g0a1b2c3         7 commits later; before the first tag, 0.0.0+COMMITS.g0a1b2c3
#   1.2.0+7.g0a1b2c3.dirty   with changes that are not committed
#
# VERSION and COMMIT override them, for a copy of the source that has no history.
set -euo pipefail
cd "$(dirname "$0")/../.."

version=0.0.0+unknown commit=unknown
if [[ -e .git ]] && head=$(git rev-parse HEAD 2>/dev/null); then
  commit=$head
  tag=$(git describe --tags --match 'v[0-9]*' --abbrev=0 2>/dev/null || true)
  since=$(git rev-list --count "${tag:+$tag..}HEAD")
  changes=$(git --no-optional-locks status --porcelain --untracked-files=no)
  version=${tag:-v0.0.0}
  version=${version#v}
  if [[ $since != 0 || -n $changes ]]; then version+="+$since.g${commit:0:7}${changes:+.dirty}"; fi
fi
echo "${VERSION:-$version} ${COMMIT:-$commit}"
