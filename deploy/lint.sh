#!/usr/bin/env bash
# Checks all Go, shell and Python code, installing the checkers on first use.
#
#   deploy/lint.sh TAG,TAG...    the Go build tags to include
set -euo pipefail
cd "$(dirname "$0")/.."

GOLANGCI_LINT_VERSION=v2.15.0
PYTHON_LINTERS=(ruff==0.17.8 mypy==2.5.0)

tags=${1:-}
cache=${XDG_CACHE_HOME:-$HOME/.cache}/flotilla

# sources PATTERN... lists the matching files, without built ones.
sources() {
  local pattern
  for pattern in "$@"; do
    find . \( -name .git -o -path ./bin \) -prune -o -type f -path "$pattern" -print
  done
}

run() {
  echo "$(basename "$1") ${*:2}"
  "$@"
}

lint_go() {
  local dir=$cache/golangci-lint-$GOLANGCI_LINT_VERSION
  if [[ ! -x $dir/golangci-lint ]]; then
    echo "Building golangci-lint $GOLANGCI_LINT_VERSION into $dir; this takes a few minutes, once."
    GOBIN=$dir go install "github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$GOLANGCI_LINT_VERSION"
  fi
  run go vet -tags "$tags" ./...
  run "$dir/golangci-lint" run --build-tags "$tags" ./...
}

lint_shell() {
  local scripts=() file
  while read -r file; do scripts+=("$file"); done < <(sources '*.sh' ./.ci/run)
  deploy/dependencies.sh shellcheck
  run shellcheck --external-sources --source-path=SCRIPTDIR "${scripts[@]}"
}

lint_python() {
  local files=() file venv=$cache/python-linters
  while read -r file; do files+=("$file"); done < <(sources '*.py')
  if ((${#files[@]} == 0)); then return; fi
  if [[ ! -x $venv/bin/pip ]]; then
    deploy/dependencies.sh python
    python3 -m venv "$venv"
  fi
  "$venv/bin/pip" install --quiet --disable-pip-version-check "${PYTHON_LINTERS[@]}"
  run "$venv/bin/ruff" check --no-cache "${files[@]}"
  # The scripts import engines' packages, which are not installed here.
  run "$venv/bin/mypy" --cache-dir "$cache/mypy" --ignore-missing-imports --disallow-untyped-defs "${files[@]}"
}

lint_shell
lint_python
lint_go
