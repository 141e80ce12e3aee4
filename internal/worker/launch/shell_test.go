package launch

import (
	"os"
	"strings"
	"testing"

	"flotilla/internal/worker/engine/known"
)

func TestAnEngineIsFoundInShellText(t *testing.T) {
	writeFiles(t, map[string]string{
		"forward.sh": "# was: vllm serve old --port 1\nexec vllm serve \"$M\" \\\n  --host 0.0.0.0 \"$@\"\n",
		"closed.sh":  "command -v llama-server >/dev/null || exit\nP=${P:-9001}\nllama-server --version\nllama-server -m m --port $P | tee log\n",
		"default.sh": "python -m sglang.launch_server --model m\n",
		"choice.sh": `set -euo pipefail
source "$(dirname "$0")/missing.sh"
serve() { local port=$1; shift; exec vllm serve "$UNSET" --port "$port" "$@"; }
case $1 in
  small) serve 9001 "${@:2}" ;;
  large) serve 9002 "${@:2}" ;;
esac`,
		"array.sh":    "args=(-m m --port 9003)\ncat <<END\nusage: vllm serve MODEL --port 1\nEND\nllama-server \"${args[@]}\" \"$@\" &\nwait\n",
		"waits.sh":    "while [ ! -f ready ]; do sleep 1; done\nvllm serve m --port 9004\n",
		"fetches.sh":  "export P=9005\nfetch model\nif [ -f model ]; then vllm serve model --port $P; fi\n",
		"spins.sh":    "while true; do :; done\nvllm serve m --port 9006\n",
		"one.sh":      "vllm serve m --port 9007 \"$1\"\n",
		"outer.sh":    "pkill llama-server\nexec bash default.sh\n",
		"recurses.sh": "bash recurses.sh\n",
		"broken.sh":   "if then vllm serve m\n",
	})
	checkPlans(t, []planCase{
		{"bash -lc .~env~&&~llama-server", address + oneSlot, free},
		{"sh -c llama-server~--port~$PORT~|~tee", "", free},
		{"sh -c llama-server~-m~m~#~fast", "", "127.0.0.1:8080"},
		{`sh -c exec~vllm~serve~"$@" name m`, address + details, free},
		{"bash forward.sh --disable-log-stats", "--port 7000 " + details, free},
		{"bash closed.sh", "", "127.0.0.1:9001"},
		{"bash default.sh", "", "127.0.0.1:30000"},
		{"bash choice.sh large", host + details, "127.0.0.1:9002"},
		{"bash array.sh", host + oneSlot, "127.0.0.1:9003"},
		{"bash waits.sh", "", "127.0.0.1:9004"},
		{"bash fetches.sh", "", "127.0.0.1:9005"},
		{"bash spins.sh", "", "127.0.0.1:9006"},
		{"bash one.sh", "", "127.0.0.1:9007"},
		{"bash outer.sh", "", "127.0.0.1:30000"},
		{"bash recurses.sh", "", free},
		{"bash broken.sh", "", free},
	})
}

func TestReadingAScriptChangesNothing(t *testing.T) {
	writeFiles(t, map[string]string{
		"kept":   "text",
		"run.sh": "touch made\necho x >kept\necho y >>other\nrm kept\nexec > >(tee log)\nx=$(mkdir dir)\nread -r line <kept\nvllm serve m --api-key \"$line\"\n",
	})
	if key := planOf(t, "bash run.sh").APIKey(); key != "text" {
		t.Errorf("the key is %q", key)
	}
	entries, _ := os.ReadDir(".")
	if text, _ := os.ReadFile("kept"); len(entries) != 2 || string(text) != "text" {
		t.Errorf("the folder holds %v, and the file %q", entries, text)
	}
}

func TestAPortThatAProgramComputesIsRefused(t *testing.T) {
	for _, text := range []string{"vllm serve m --port $(pick) | tee", "eval $(settings); vllm serve m --port $P | tee"} {
		if _, err := (Order{Programs: known.Programs(), Command: []string{"sh", "-c", text}}).Plans(); err == nil || !strings.Contains(err.Error(), "cannot tell the engine's port") {
			t.Errorf("%s: %v", text, err)
		}
	}
}
