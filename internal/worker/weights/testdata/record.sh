#!/usr/bin/env bash
# record.sh URL NAME writes NAME.jsonl: an engine's choice for each of the prompts of measure.go.
set -euo pipefail
for prompt in 'The best thing about the' 'Yesterday she bought a' 'The next item on the list: old' 'def compute(x):\n    return' \
  'Er ging nach Hause und' 'In 1987, the city of' 'They were all very' 'Here is a random noun:'; do
  curl --silent --show-error --fail "$1/v1/completions" --header 'Content-Type: application/json' \
    --data "{\"model\":\"distilgpt2\",\"prompt\":\"$prompt\",\"logprobs\":5,\"temperature\":0,\"max_tokens\":1}" |
    python3 -c 'import json, sys; print(json.dumps(json.load(sys.stdin)["choices"][0], separators=(",", ":")))'
done >"$(dirname "${BASH_SOURCE[0]}")/$2.jsonl"
