#!/usr/bin/env bash
# Runs every fuzz target in turn, each for FUZZ_TIME (default 3m). Arguments go to
# `go test`. A failing input is saved under its package's testdata, and so becomes a seed.
set -euo pipefail
cd "$(dirname "$0")/.."

# go test lists a package's targets first and its name after them.
targets=$(go test -list '^Fuzz' ./... | awk '
	/^Fuzz/ { names[count++] = $1 }
	$1 == "ok" { for (i = 0; i < count; i++) print $2, names[i]; count = 0 }')

failed=
while read -r package target; do
	echo "== $package $target"
	# By default each new input may be minimised for a minute, during which nothing is fuzzed.
	go test "$package" -run '^$' -fuzz "^$target\$" -fuzztime "${FUZZ_TIME:-3m}" -fuzzminimizetime 100x "$@" </dev/null ||
		failed+=" $package:$target"
done <<<"$targets"

if [[ -n $failed ]]; then
	echo "failed:$failed" >&2
	exit 1
fi
