//go:build vllm

package e2e

import (
	"os/exec"
	"strconv"
	"strings"
	"testing"
)

func TestVLLMLaunchedByAWorker(t *testing.T) {
	r := startRouter(t)
	command, speculation := []string{"--", vllmScript, "python", gpt2Model, "--max-model-len", "1024", "--api-key", "sk-hush"}, noDrafts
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

	pids := descendantsOf(worker.cmd.Process.Pid)
	if len(pids) < 3 {
		t.Fatalf("descendants %v, want at least a keeper, a server and an engine core", pids)
	}
	worker.kill()
	awaitGone(t, pids...)
}

func descendantsOf(parent int) (pids []int) {
	children, _ := exec.Command("pgrep", "-P", strconv.Itoa(parent)).Output()
	for child := range strings.FieldsSeq(string(children)) {
		pid, _ := strconv.Atoi(child)
		pids = append(append(pids, pid), descendantsOf(pid)...)
	}
	return pids
}
