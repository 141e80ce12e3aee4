//go:build vllm

package e2e

import (
	"fmt"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/tidwall/gjson"
)

func TestVLLMLaunchedByAWorker(t *testing.T) {
	r := startRouter(t)
	command, speculation := []string{"--", vllmScript, "python", gpt2Model, "--max-model-len", "1024", "--api-key", "sk-hush", "--root-path", "/llm"}, noDrafts
	if chosenVLLM(t).speculates {
		command, speculation = append(command, "--speculative-config", ngram), "summary"
	}
	worker := r.startWorker("a", command...)
	worker.awaitLog("engine is ready")
	r.awaitState("a", "ready")
	expect(t, "starts", len(worker.logLines("starting the engine")), 1)
	expect(t, "the key is logged", strings.Contains(worker.log(), "sk-hush"), false)

	got := r.post(completionPath, completion(repetitive, `"temperature":0,"max_tokens":10,"ignore_eos":true`)).ok(t)
	checkMetrics(t, got, true, speculation)
	expect(t, "cached tokens are told", got.get("usage.prompt_tokens_details.cached_tokens").Exists(), true)

	// Routers take no ids from clients, so only the engine can be asked whether it goes on from them.
	byIDs := chat("hi", `"max_tokens":1,"kv_transfer_params":{"prompt_token_ids":[1,2]}`, `"model":"`+gpt2Model+`"`)
	engineURL := worker.awaitLog("listening").Get("engine_url").Str
	expect(t, "the prompt's length", post(t, engineURL+chatPath, byIDs, "Authorization", "Bearer sk-hush").ok(t).get("usage.prompt_tokens").Int(), 2)

	expect(t, "what it cannot resume", r.worker("a").Get("resume_gaps.#").Int(), 0)
	checkPluginKeepsPenalties(t, func(fields ...string) []gjson.Result {
		body := chat(travel, append(fields, `"temperature":0,"ignore_eos":true,"presence_penalty":1.5,"frequency_penalty":0.5,"return_token_ids":true`)...)
		return post(t, engineURL+chatPath, body, "Authorization", "Bearer sk-hush").ok(t).get("[prompt_token_ids,choices.0.token_ids]").Array()
	})

	pids := descendantsOf(worker.cmd.Process.Pid)
	if len(pids) < 3 {
		t.Fatalf("descendants %v, want at least a keeper, a server and an engine core", pids)
	}
	worker.kill()
	awaitGone(t, pids...)
}

// checkPluginKeepsPenalties asks the engine itself, since through a router a request that only ran again would pass too.
func checkPluginKeepsPenalties(t *testing.T, promptAndOutput func(fields ...string) []gjson.Result) {
	list := func(ids []gjson.Result) string { return strings.ReplaceAll(fmt.Sprint(ids), " ", ",") }
	uncut := promptAndOutput(`"max_tokens":40`)
	prompt, output := uncut[0].Array(), uncut[1].Array()
	carry := func(ids []gjson.Result) []gjson.Result {
		return promptAndOutput(`"max_tokens":40,"kv_transfer_params":{"flotilla_output_ids":` + list(ids) + `}`)[1].Array()
	}
	for _, cut := range []int{1, 16, 39} {
		expect(t, fmt.Sprint("the answer from token ", cut), list(carry(output[:cut])), list(output))
	}
	expect(t, "an answer that it would not have begun", list(carry(output[5:9])[:4]), list(output[5:9]))
	asPrompt := promptAndOutput(`"max_tokens":24,"kv_transfer_params":{"prompt_token_ids":` + list(slices.Concat(prompt, output[:16])) + `}`)
	expect(t, "a longer prompt forgets the penalties", list(asPrompt[1].Array()) != list(output[16:]), true)
}

func TestVLLMLaunchedWithItsRustFrontend(t *testing.T) {
	r := startRouter(t)
	e := r.launch("a", "--", vllmScript, "rust", scriptedModel, "--max-model-len", "1024")
	expect(t, "starts", len(e.worker.logLines("starting the engine")), 1)
	expect(t, "engine", r.worker("a").Get("engine").Str, "vllm-rust")
	source := r.post(chatPath, chat("hi", `"max_tokens":4`)).ok(t).get("metrics.routing.timing_source").Str
	expect(t, "the engine times requests", source == "engine", chosenVLLM(t).version != "0.32.0")
	expect(t, "status without the key that it was given", post(t, e.url+chatPath, chat("hi")).status, 401)
}

func descendantsOf(parent int) (pids []int) {
	children, _ := exec.Command("pgrep", "-P", strconv.Itoa(parent)).Output()
	for child := range strings.FieldsSeq(string(children)) {
		pid, _ := strconv.Atoi(child)
		pids = append(append(pids, pid), descendantsOf(pid)...)
	}
	return pids
}

func TestVLLMIsReachedOverTLS(t *testing.T) {
	checkReachedOverTLS(t, "vllm", vllmScript, "python", scriptedModel, "--max-model-len", "256")
}
