#!/usr/bin/env bash
# The demo with real answers: installs llama.cpp, and runs `flotilla demo` over it.
#
#   [MODEL=FILE.gguf] demo-llamacpp.sh PATH_OF_FLOTILLA [DEMO_FLAG...]
#
# Without MODEL it downloads SmolLM2-135M-Instruct, which can chat at 140 MB.
set -euo pipefail
engines=$(dirname "${BASH_SOURCE[0]}")/test-engines
# shellcheck source=deploy/test-engines/common.sh
source "$engines/common.sh"

(($#)) || fail "usage: [MODEL=FILE.gguf] $0 PATH_OF_FLOTILLA [DEMO_FLAG...]"
file=${MODEL:-}
# Only some shells expand the tilde of `make MODEL=~/file`.
if [[ $file == \~/* ]]; then file=$HOME/${file:2}; fi
if [[ -n $file ]]; then
  [[ -f $file && -r $file ]] || fail "MODEL is \"$file\", and there is no such file to read. Give the path of a GGUF file."
  cmp -s <(head -c 4 <"$file") <(printf GGUF) ||
    fail "\"$file\" is not a GGUF file. If it is small, it may be a Git LFS pointer or an error page: download the model again."
fi

server=$("$engines/llamacpp.sh" program)
if [[ -n $file ]]; then
  flags=(--model "$file")
elif "$engines/models.sh" setup smollm2; then
  # So small a model rambles at the default temperature.
  flags=(--model "$MODELS_DIR/smollm2/smollm2.gguf" --alias smollm2 --temp 0.2)
else
  fail "" "The demo could not get its model. There are two ways to go on without it:" \
    "  make demo MODEL=FILE.gguf    any chat model that you have as a GGUF file" \
    "  make demo                    simulated engines, which need no model"
fi

# Two engines share the cores, and their threads spin.
threads=$((($(getconf _NPROCESSORS_ONLN) + 3) / 4))
# The demo shows a few tokens of each answer, which reasoning would use up unseen.
exec "$1" demo "${@:2}" -- "$server" "${flags[@]}" --threads "$threads" --reasoning off --reasoning-format none
