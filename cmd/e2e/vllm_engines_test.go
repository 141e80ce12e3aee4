//go:build vllm

package e2e

import (
	"os"
	"testing"
	"time"
)

const (
	vllmScript = enginesDir + "/vllm.sh"
	ngram      = `{"method":"ngram","num_speculative_tokens":3,"prompt_lookup_min":1,"prompt_lookup_max":3}`
	repetitive = "red green blue red green blue red green blue red"
)

func init() {
	patience = 10 * time.Minute
	httpClient.Timeout = patience
}

// vllmRelease is what the tests expect of a release, as it runs on a CPU.
type vllmRelease struct {
	version string
	// speculates is false where that needs kernels which the test build lacks.
	speculates bool
	// rustHasDialects says that the Rust frontend serves Responses and Messages.
	rustHasDialects bool
	// pinsEveryCall says that Responses and beam search, too, run on the rank that is asked for.
	pinsEveryCall bool
	// chatIDsFlag is what the Python frontend needs, if anything, to continue a chat from token ids.
	chatIDsFlag string
}

var vllmReleases = map[string]vllmRelease{
	"0.32": {version: "0.32.0", speculates: true},
	"0.36": {version: "0.36.0", rustHasDialects: true, pinsEveryCall: true, chatIDsFlag: "--enable-prompt-token-ids"},
}

// chosenVLLM returns the release that VLLM_RELEASE names.
func chosenVLLM(t *testing.T) vllmRelease {
	t.Helper()
	return vllmReleases[scriptSays(t, "vllm.sh", "release")]
}

// vllmServer is a real engine.
type vllmServer struct {
	*process // nil for one that was already running
	url      string
}

// startVLLM does not wait for the engine; awaitEngines does. A start takes half a minute,
// so the variable can hold the URL of one that is already running with these flags.
func startVLLM(t *testing.T, variable, frontend, model string, flags ...string) vllmServer {
	t.Helper()
	if url := os.Getenv(variable); url != "" {
		return vllmServer{url: url}
	}
	return runVLLM(t, frontend, model, flags...)
}

func runVLLM(t *testing.T, frontend, model string, flags ...string) vllmServer {
	t.Helper()
	port := freePort(t)
	return vllmServer{startProgram(t, vllmScript, append([]string{frontend, model, "--port", port}, flags...)...), "http://127.0.0.1:" + port}
}

// pythonFlags has the engine report all that it can, and speculate if it can.
func pythonFlags(t *testing.T) []string {
	flags := []string{"--max-model-len", "4096", "--enable-prompt-tokens-details", "--enable-per-request-metrics"}
	if chosenVLLM(t).speculates {
		flags = append(flags, "--per-request-spec-decode-metrics", "detailed", "--speculative-config", ngram)
	}
	return flags
}

func startPythonVLLM(t *testing.T) vllmServer {
	return startVLLM(t, "VLLM_PYTHON_URL", "python", gpt2Model, pythonFlags(t)...)
}

func startRustVLLM(t *testing.T) vllmServer {
	return startVLLM(t, "VLLM_RUST_URL", "rust", gpt2Model, "--max-model-len", "2048")
}

// awaitEngines returns the URLs of two engines once they serve.
func awaitEngines(t *testing.T, first, second vllmServer) (string, string) {
	t.Helper()
	return first.await(t), second.await(t)
}

// await returns the engine's URL once it serves, and requires the chosen release.
func (s vllmServer) await(t *testing.T) string {
	t.Helper()
	awaitEngine(t, s.process, s.url)
	expect(t, "the engine's version", get(t, s.url+"/version").get("version").Str, chosenVLLM(t).version)
	return s.url
}
