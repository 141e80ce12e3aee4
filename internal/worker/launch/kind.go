package launch

import (
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// kind is what is known about one engine's command line.
type kind struct {
	defaultPort string
	// variables names the environment variable that stands in for a flag.
	variables map[string]string
	// yamlConfig says that --config names a YAML file of further flags.
	yamlConfig bool
	// statistics returns the flags, each as one word, that switch statistics on
	// and that agree with the operator's.
	statistics func(given flags, env variables) []string
}

var (
	vllm = &kind{
		defaultPort: "8000", yamlConfig: true, statistics: vllmStatistics,
		variables: map[string]string{"api-key": "VLLM_API_KEY"},
	}
	vllmRust = &kind{defaultPort: "8000", variables: vllm.variables, statistics: always(promptDetails)}
	sglang   = &kind{
		defaultPort: "30000", yamlConfig: true, statistics: always("--enable-metrics", "--enable-cache-report"),
		variables: map[string]string{"admin-api-key": "SGLANG_ADMIN_API_KEY"},
	}
	llamaCpp = &kind{
		defaultPort: "8080", statistics: always("--metrics"),
		variables: map[string]string{
			"port": "LLAMA_ARG_PORT", "host": "LLAMA_ARG_HOST", "api-key": "LLAMA_API_KEY", "metrics": "LLAMA_ARG_ENDPOINT_METRICS",
		},
	}
	simulator = &kind{defaultPort: "8000", statistics: always()}
)

const promptDetails = "--enable-prompt-tokens-details"

func always(words ...string) func(flags, variables) []string {
	return func(flags, variables) []string { return slices.Clone(words) }
}

func vllmStatistics(given flags, env variables) []string {
	words := []string{promptDetails}
	if env["VLLM_USE_RUST_FRONTEND"] == "1" || given.has("disable-log-stats") {
		return words
	}
	words = append(words, "--enable-per-request-metrics")
	if slices.ContainsFunc([]string{"speculative-config", "sc", "spec-method", "spec-model"}, given.has) {
		// Routers cut this down to the level that they were asked for.
		words = append(words, "--per-request-spec-decode-metrics=detailed")
	}
	return words
}

// recognise finds an engine among a command's words, behind whatever wraps it,
// and returns the words that the engine gets.
func recognise(words []string) (*kind, []string) {
	for i, word := range words {
		name, next := filepath.Base(word), ""
		if i+1 < len(words) {
			next = words[i+1]
		}
		switch {
		case name == "vllm" && next == "serve", word == "-m" && strings.HasPrefix(next, "vllm."):
			return vllm, words[i+2:]
		case name == "vllm-rs" && next == "serve":
			return vllmRust, words[i+2:]
		case name == "sglang" && next == "serve", word == "-m" && next == "sglang.launch_server":
			return sglang, words[i+2:]
		case name == "flotilla" && next == "sim":
			return simulator, words[i+2:]
		case name == "llama-server":
			return llamaCpp, words[i+1:]
		}
	}
	return nil, nil
}

var complaint = regexp.MustCompile(`(?i)unrecogni[sz]ed|unknown|unexpected|invalid|unsupported|not (implemented|supported|allowed)|requires|error:`)

// isRejected reports whether the log of a failed start blames the flag. A
// complaint may list its flags on the lines below it. Engines also print all their
// settings, as name=value or 'name': value, which blames none.
func isRejected(flag string, log []string) bool {
	name := strings.ReplaceAll(flagName(flag), "-", "[-_]")
	mention := regexp.MustCompile(`--` + name + `($|[^\w-])|- ` + name + `($|:|\s)`)
	for i, line := range log {
		if mention.MatchString(line) && slices.ContainsFunc(last(log[:i+1], 4), complaint.MatchString) {
			return true
		}
	}
	return false
}
