package e2e

import (
	"regexp"
	"strings"
	"testing"
)

// startDemo returns once the demo serves, with the URL of the chat request that it suggests.
func startDemo(t *testing.T, args ...string) (demo *process, chatURL string) {
	t.Helper()
	demo = startProgram(t, binary, append([]string{"demo", "--port", "0", "--admin-port", "0"}, args...)...)
	await(t, func() error {
		if !demo.running() {
			t.Fatal("the demo has ended")
		}
		return differs("serving", strings.Contains(demo.log(), "Serving until Ctrl-C."), true)
	})
	return demo, regexp.MustCompile(`http://\S+` + chatPath).FindString(demo.log())
}

func TestTheDemoShowsAFleetAndServes(t *testing.T) {
	t.Parallel()
	demo, chatURL := startDemo(t)
	for _, want := range []string{"Workers (simulated)", "sim-speculative", "max_model_len of 4096", `"time_to_first_token_ms"`} {
		expect(t, want+" is shown", strings.Contains(demo.log(), want), true)
	}
	expect(t, "tokens", post(t, chatURL, chat("hi", `"max_tokens":2,"ignore_eos":true`)).ok(t).get("usage.completion_tokens").Int(), 2)
	demo.stop()
}
