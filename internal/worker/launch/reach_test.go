package launch

import (
	"strings"
	"testing"

	"flotilla/internal/worker/engine/known"
)

func TestAnEngineThatCouldNotBeReachedIsNotStarted(t *testing.T) {
	for command, says := range map[string]string{
		"vllm serve m --uds /run/engine":                               "Unix socket",
		"llama-server -m m --host /run/engine.sock":                    "Unix socket",
		"env LLAMA_ARG_HOST=engine.sock llama-server -m m":             "Unix socket",
		"vllm serve m --ssl-certfile c --ssl-keyfile k":                "--engine-url https://",
		"python -m sglang.launch_server --ssl_certfile=c":              "--engine-url https://",
		"llama-server -m m --ssl-cert-file c --ssl-key-file k":         "--engine-url https://",
		"env LLAMA_ARG_SSL_CERT_FILE=c llama-server -m m":              "--engine-url https://",
		"llama-server -m m --api-prefix llm":                           "slash at its start",
		"sh -c llama-server~-m~m~--api-prefix~/$(cat~/etc/prefix.txt)": "write their prefix out",
	} {
		if _, err := (Order{Programs: known.Programs(), Command: words(command)}).plan(nil, nil); err == nil || !strings.Contains(err.Error(), says) {
			t.Errorf("%s: %v", command, err)
		}
	}
}

func TestOnlyAPrefixThatMovesTheRoutesIsFollowed(t *testing.T) {
	for command, want := range map[string]string{
		"llama-server -m m --api-prefix /llm":           "/llm",
		"env LLAMA_ARG_API_PREFIX=/a/b llama-server -m": "/a/b",
		"vllm serve m --root-path /llm":                 "", // it is a proxy's, and the routes stay
	} {
		if got := planOf(t, command).PathPrefix(); got != want {
			t.Errorf("%s: %q", command, got)
		}
	}
}
