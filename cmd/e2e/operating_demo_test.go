package e2e

import (
	"regexp"
	"strings"
	"testing"

	"github.com/tidwall/gjson"
)

// startDemo returns once the demo serves, with the URL of the chat request that it suggests.
func startDemo(t *testing.T, args ...string) (demo *process, chatURL string) {
	t.Helper()
	demo = startProgram(t, binary, append([]string{"demo", "--port", "0", "--admin-port", "0"}, args...)...)
	return demo, awaitDemo(t, demo)
}

func awaitDemo(t *testing.T, demo *process) (chatURL string) {
	t.Helper()
	await(t, func() error {
		if !demo.running() {
			t.Fatal("the demo has ended")
		}
		return differs("serving", strings.Contains(demo.log(), "Serving until Ctrl-C."), true)
	})
	return regexp.MustCompile(`http://\S+` + chatPath).FindString(demo.log())
}

func TestTheDemoShowsAFleetAndServes(t *testing.T) {
	t.Parallel()
	demo, chatURL := startDemo(t)
	for _, want := range []string{"Workers (simulated)", "sim-speculative", "max_model_len of 4096", `"time_to_first_token_ms"`} {
		expect(t, want+" is shown", strings.Contains(demo.log(), want), true)
	}
	expect(t, "tokens", post(t, chatURL, chat("hi", `"max_tokens":2,"ignore_eos":true`)).ok(t).get("usage.completion_tokens").Int(), 2)

	second := start(t, "demo", "--port", regexp.MustCompile(`:(\d+)`).FindStringSubmatch(chatURL)[1], "--admin-port", "0")
	expect(t, "the exit code on a port that is taken", second.awaitExit(), 1)
	expectIn(t, second.log(), "choose another --port, or 0")
	demo.stop()
}

// demoRouter returns the router whose status page the demo names.
func demoRouter(demo *process) *router {
	return &router{process: demo, admin: regexp.MustCompile(`status page is at (http://\S+)/\n`).FindStringSubmatch(demo.log())[1]}
}

func TestTheDemoKillsAWorkerInMidAnswerAndOutlivesADrain(t *testing.T) {
	t.Parallel()
	demo, _ := startDemo(t, "--kill", "--kill-interval", "0")
	r := demoRouter(demo)
	expectIn(t, get(t, r.admin+"/").ok(t).body, "<title>Flotilla</title>")
	await(t, func() error {
		_, after, _ := strings.Cut(demo.log(), " tokens, and no error.")
		return differs("rejoined after the answer", strings.Contains(after, "has rejoined by itself"), true)
	})
	shown := regexp.MustCompile(`thinking: [^>]*tool call: plan_voyage (\{[^>]*)>>> kill -9 \S+([^>]*\})\n.* one stream of (\d+) tokens`).FindStringSubmatch(demo.log())
	// The kill breaks the line wherever it falls, even inside a number or an escape.
	if shown == nil || !gjson.Valid(regexp.MustCompile(`\n *`).ReplaceAllString(shown[1]+shown[2], "")) {
		t.Fatal("no whole tool call is shown around the kill")
	}
	expect(t, "the router's account of it", r.inStatus("requests.0.[resumed,completion_tokens]"), "[true,"+shown[3]+"]")
	r.awaitInStatus("workers.#.state", `["ready","ready","ready"]`)

	// The router's warning keeps its attributes.
	expect(t, "cordon", r.flotilla("cordon", "sim-large").awaitExit(), 0)
	awaitShown(demo, `"msg":"worker is excluded","process":"the router","worker":"sim-large"`)

	drain := r.flotilla("drain", "sim-small", "--wait")
	expect(t, "drain", drain.awaitExit(), 0)
	expect(t, "what it says", drain.log(), "sim-small is draining.\nsim-small has no requests left.\n")
	awaitShown(demo, "worker sim-small was drained")
	r.awaitInStatus("models.0.[max_model_len,limited_by]", `[8192,"sim-speculative"]`)
	demo.stop()
}

func TestTheDemoShowsASplit(t *testing.T) {
	t.Parallel()
	demo, _ := startDemo(t, "--roles")
	for _, want := range []string{`sim-prefill +ready +16384 +prefill\n`, `sim-small +ready +4096 +decode\n`, `The long one was computed on sim-prefill and answered by sim-`} {
		expect(t, want+" is shown", regexp.MustCompile(want).MatchString(demo.log()), true)
	}
	demo.stop()

	refused := start(t, "demo", "--roles", "--", "llama-server")
	expect(t, "failed with llama.cpp", refused.awaitExit() != 0, true)
	expectIn(t, refused.log(), "--roles needs the simulators")
}

func TestTheDemoMakesTraffic(t *testing.T) {
	t.Parallel()
	demo, _ := startDemo(t, "--traffic")
	for _, path := range []string{chatPath, messagesPath, responsesPath} {
		// The demo's own sample replies have 24 tokens at most.
		demoRouter(demo).awaitInStatus(`requests.#(route=="`+path+`")#|#(completion_tokens>24).outcome`, `"served"`)
	}
	expect(t, "whether a request failed", strings.Contains(demo.log(), "traffic failed"), false)
	demo.stop()
}
