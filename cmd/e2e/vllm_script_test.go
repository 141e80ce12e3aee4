//go:build vllm

package e2e

import (
	"os"
	"strings"
	"sync"
	"syscall"
	"testing"
)

var parserFlags = []string{"--max-model-len", "1024", "--enable-auto-tool-choice", "--tool-call-parser", "hermes", "--reasoning-parser", "qwen3"}

// countingFlags let Responses go through chat.
var countingFlags = append([]string{"--enable-prompt-tokens-details"}, parserFlags...)

// withPlugin gives the plugin to the engines that a test starts from now on, as the manual says to.
func withPlugin(t *testing.T) {
	plugin := start(t, "plugin", t.TempDir())
	expect(t, "the exit status of `flotilla plugin`", plugin.awaitExit(), 0)
	t.Setenv("PYTHONPATH", strings.TrimSpace(plugin.log()))
}

func expectAllContinue(t *testing.T, tally agentTally, atLeast int) {
	t.Helper()
	expect(t, "cuts that continued", tally.continued, tally.cuts)
	if tally.cuts < atLeast {
		t.Errorf("%d cuts, want at least %d", tally.cuts, atLeast)
	}
}

func TestVLLMReasonsAndCallsTools(t *testing.T) {
	bare := startVLLM(t, "VLLM_SCRIPTED_PYTHON_URL", "python", scriptedModel, append(strings.Fields(chosenVLLM(t).chatIDsFlag), countingFlags...)...)
	tuned := startVLLM(t, "VLLM_SCRIPTED_TUNED_URL", "python", scriptedModel, append([]string{"--override-generation-config", `{"presence_penalty":0.01}`}, parserFlags...)...)
	launched := startRouter(t, "--no-worker-timeout", "10m")
	if url := os.Getenv("VLLM_SCRIPTED_PLUGIN_URL"); url != "" {
		launched.attach("survivor", url)
	} else {
		launched.startWorker("survivor", append([]string{"--", vllmScript, "python", scriptedModel}, parserFlags...)...)
	}
	withPlugin(t)
	rust := startVLLM(t, "VLLM_SCRIPTED_RUST_URL", "rust", scriptedModel, countingFlags...)
	// This older kind of parser goes wrong on several tokens at once. The engine stores no responses, as by default.
	t.Setenv("VLLM_ENABLE_RESPONSES_API_STORE", "0")
	older := startVLLM(t, "VLLM_SCRIPTED_R1_URL", "python", scriptedModel, "--max-model-len", "1024", "--reasoning-parser", "deepseek_r1", "--enable-prompt-tokens-details")
	awaitEngines(t, bare, rust)
	launched.awaitState("survivor", "ready")

	for name, url := range map[string]string{"python": bare.url, "rust": rust.url} {
		t.Run("uncut on "+name, func(t *testing.T) {
			checkScriptIsRelayed(t, url)
			if name == "python" || chosenVLLM(t).rustHasDialects {
				checkMessagesGoThroughChat(t, url)
				checkResponsesThroughChat(t, url)
			}
		})
	}

	t.Run("launched", func(t *testing.T) {
		expect(t, "what it cannot resume", launched.worker("survivor").Get("resume_gaps.#").Int(), 0)
		for _, sampled := range []bool{false, true} {
			tallies := agentCuts{launched, bare.url, sampled, 1}.cutEveryKind(t)
			expect(t, "kinds", len(tallies)-1, len(agentKinds))
			expectAllContinue(t, tallies[""], 450)
		}
	})

	t.Run("launched, with settings", func(t *testing.T) {
		expectAllContinue(t, agentCuts{launched, bare.url, true, 7}.cutEverywhere(t, agentKinds[0].with("a penalty", `"presence_penalty":0.5`)), 12)
		for _, kind := range []agentKind{
			agentKinds[0].with("a seed", `"temperature":1,"seed":7`),
			agentKinds[1].with("a named tool", `"tool_choice":{"type":"function","function":{"name":"write_file"}}`),
			agentKinds[2].with("structured_outputs", `"response_format":null,"structured_outputs":{"json":`+nestedSchema+`}`),
			agentKinds[0].with("a stop string", `"stop":["never seen"]`),
		} {
			expectAllContinue(t, agentCuts{launched, bare.url, false, 7}.cutEverywhere(t, kind), 10)
		}
	})

	t.Run("a default penalty without the plugin", func(t *testing.T) {
		cuts := agentCuts{startCutFleet(t, tuned.await(t)), tuned.url, true, 5}
		expectIn(t, strings.Join(cuts.cutEverywhere(t, agentKinds[0]).reasons, " "), "presence_penalty")
		// The answer ends with its text. On 0.36 this engine takes no ids, so that goes on as text.
		cuts.sampled, cuts.stride = false, 1
		expectAllContinue(t, cuts.cutEverywhere(t, agentKind{"no call", chatPath, agentKinds[0].fields + `,"presence_penalty":0,"max_tokens":34`, scriptText, ""}), 30)
	})

	t.Run("an older parser with the plugin", func(t *testing.T) {
		kind := agentKinds[2].with("a schema and a penalty", `"presence_penalty":0.1`)
		expectAllContinue(t, agentCuts{startCutFleet(t, older.await(t)), older.url, true, 1}.cutEverywhere(t, kind), 60)
	})

	t.Run("a response that does not say whether to store it", func(t *testing.T) {
		kind := agentKind{"Responses", responsesPath, `"input":"Take a note.","max_output_tokens":200,"stream":true,` +
			`"text":{"format":{"type":"json_schema","name":"note","schema":` + nestedSchema + `}}`, scriptNested, ""}
		expectAllContinue(t, agentCuts{startCutFleet(t, older.await(t)), older.url, true, 7}.cutEverywhere(t, kind), 8)
	})

	t.Run("a carried answer that has ended", func(t *testing.T) {
		const fields = `"max_tokens":200,"temperature":0,"return_token_ids":true`
		ids := post(t, rust.url+chatPath, chat("Take a note.", fields)).ok(t).get("choices.0.token_ids").Raw
		again := post(t, rust.url+chatPath, chat("Take a note.", fields, `"kv_transfer_params":{"flotilla_output_ids":`+ids+`}`)).ok(t)
		expect(t, "its tokens", again.get("choices.0.token_ids").Raw, ids)
	})

	t.Run("cached tokens", func(t *testing.T) {
		checkCarriedPromptIsCounted(t, older.await(t))
		checkCarriedPromptIsCounted(t, rust.url)
		r := startCutFleet(t, tuned.await(t))
		expectIn(t, r.worker("survivor").Get("resume_gaps.#.remedy").Raw, "--enable-prompt-tokens-details")
		body := `{"stream":true,"store":false,"max_output_tokens":2,"input":"` + longNote + `"}`
		r.post(responsesPath, body).ok(t)
		expect(t, "a response counts some without the flag", r.post(responsesPath, body).ok(t).get("response.usage.input_tokens_details.cached_tokens").Int() > 0, true)
	})

	t.Run("rust with the plugin", func(t *testing.T) {
		r := startCutFleet(t, rust.url)
		for _, sampled := range []bool{false, true} {
			expectAllContinue(t, agentCuts{r, rust.url, sampled, 5}.cutEveryKind(t)[""], 45)
		}
	})

	t.Run("without the plugin", func(t *testing.T) {
		r := startCutFleet(t, bare.url)
		expectIn(t, r.worker("survivor").Get("resume_gaps.0.remedy").Str, "flotilla plugin")
		expectAllContinue(t, agentCuts{r, bare.url, false, 5}.cutEveryKind(t)[""], 90)
		sampled := agentCuts{r, bare.url, true, 5}.cutEveryKind(t)
		for _, kind := range []string{"two calls", "Messages", "Responses"} {
			expectAllContinue(t, sampled[kind], 15)
		}
	})

	if bare.process != nil {
		t.Run("a killed engine", func(t *testing.T) { killUnderAgents(t, launched, bare) })
	}
}

// longNote fills several blocks of the cache.
var longNote = strings.Repeat("Take a note. ", 50)

// checkCarriedPromptIsCounted requires the cache figure of an uncut stream of one that the plugin takes up.
func checkCarriedPromptIsCounted(t *testing.T, url string) {
	const fields, cached = withUsage + `,"max_tokens":6,"temperature":0`, "usage.prompt_tokens_details.cached_tokens"
	ids := post(t, url+chatPath, chat(longNote, `"max_tokens":3,"temperature":0,"return_token_ids":true`)).ok(t).get("choices.0.token_ids").Raw
	want := post(t, url+chatPath, chat(longNote, fields)).ok(t).get(cached).Int()
	got := post(t, url+chatPath, chat(longNote, fields, `"kv_transfer_params":{"flotilla_output_ids":`+ids+`}`)).ok(t).get(cached).Int()
	expect(t, "cached tokens", got, max(want, 1))
}

// killUnderAgents kills an engine as soon as one of many streams, of every kind, is inside a tool call.
func killUnderAgents(t *testing.T, r *router, victim vllmServer) {
	uncut := map[string]*sdkAnswer{}
	for _, kind := range agentKinds {
		answer, _ := r.post(kind.path, kind.request(false)).accumulate(kind.path)
		uncut[kind.name] = &answer
	}
	r.attach("doomed", victim.url)
	r.order("cordon", "survivor")
	streams := make([]*stream, 4*len(agentKinds))
	var opening sync.WaitGroup
	for i := range streams {
		kind := agentKinds[i%len(agentKinds)]
		opening.Go(func() { streams[i] = openStream(t, r.api+kind.path, kind.request(i%2 == 1)) })
	}
	opening.Wait()
	streams[0].until(`"arguments":"`)
	for _, pid := range append(descendantsOf(victim.cmd.Process.Pid), victim.cmd.Process.Pid) {
		_ = syscall.Kill(pid, syscall.SIGKILL)
	}
	before := r.scrape().sum("flotilla_resumed_streams_total")
	r.order("uncordon", "survivor")
	var tally agentTally
	for i, s := range streams {
		kind := agentKinds[i%len(agentKinds)]
		tally.judge(t, kind, "a kill", s.rest(), map[bool]*sdkAnswer{true: uncut[kind.name]}[i%2 == 0])
	}
	expectAllContinue(t, tally, len(streams))
	resumed := r.scrape().sum("flotilla_resumed_streams_total") - before
	t.Logf("%v of %d streams were cut by the kill", resumed, len(streams))
	expect(t, "the kill cut streams", resumed > 0, true)
}
