#!/usr/bin/env bash
# Real Ollama on a CPU, for tests.
#
#   ollama.sh setup             install it and the test model (a minute); quick when already there
#   ollama.sh program           print the path of ollama
#   ollama.sh create HOME       make the test model as `tiny`, in the server at $OLLAMA_HOST
#   ollama.sh serve HOME        serve at $OLLAMA_HOST, with the models kept under HOME
set -euo pipefail
here=$(dirname "${BASH_SOURCE[0]}")
# shellcheck source=deploy/test-engines/common.sh
source "$here/common.sh"

version=0.24.0
env_dir=$ENGINES_DIR/ollama-$version
program=$env_dir/bin/ollama

install_ollama() {
  say "Installing Ollama $version in $env_dir"
  local build='cpu*'
  if [[ $(uname) == Darwin ]]; then build='*'; fi
  conda_env "$env_dir" "ollama=$version=$build"
}

# The template is that of the other engines, as Ollama writes one.
create() {
  enter_models distilgpt2
  cat >"$1/Modelfile" <<END
FROM $PWD/distilgpt2/distilgpt2.gguf
TEMPLATE """{{range .Messages}}{{.Role}}: {{.Content}}
{{end}}assistant:"""
PARAMETER num_thread 1
END
  HOME=$1 "$program" create tiny --file "$1/Modelfile"
}

case ${1:-} in
  setup) ensure "$env_dir" "$version" install_ollama; "$here/models.sh" setup distilgpt2 ;;
  program) echo "$program" ;;
  create) create "${2:?give a folder}" ;;
  serve) HOME=${2:?give a folder} OLLAMA_NO_CLOUD=1 exec "$program" serve ;;
  *) say "usage: $0 setup | program | create HOME | serve HOME" && exit 2 ;;
esac
