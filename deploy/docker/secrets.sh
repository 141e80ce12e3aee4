#!/usr/bin/env bash
# Generates the secrets that compose.yaml needs into .env beside it. Those already there are kept.
set -euo pipefail
file=$(dirname "$0")/.env

umask 077
for name in FLOTILLA_CLUSTER_SECRET FLOTILLA_API_KEY FLOTILLA_ADMIN_KEY GRAFANA_PASSWORD; do
  if ! grep -qs "^$name=." "$file"; then
    secret=$(openssl rand -hex 32)
    # On a line of its own, even if the last one was not ended.
    if [[ -s $file && -n $(tail -c 1 "$file") ]]; then echo >>"$file"; fi
    echo "$name=$secret" >>"$file"
  fi
done
echo "The secrets are in $file."
