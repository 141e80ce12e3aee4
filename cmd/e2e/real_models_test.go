//go:build vllm || sglang || llamacpp || ollama

package e2e

import (
	"cmp"
	"os/exec"
	"strings"
	"testing"
)

const enginesDir = "../../deploy/test-engines"

// The models that real engines serve, as docs/testing.md describes them.
const (
	// gpt2Model gives poor answers, which depend on its whole context.
	gpt2Model = "distilgpt2"
	// scriptedModel answers any chat with the same reasoning, text and two tool calls.
	scriptedModel = "scripted"
)

const (
	// templateTokens is what gpt2Model's template adds to a chat of one message of words.
	templateTokens = 7
	// travel is a question whose answer is slow to repeat itself, so that a restart would show.
	travel = "Where should I travel next summer?"
)

// wholeAnswer is all that a model said in a reply, whether streamed or not. Call ids are left
// out, since each request gets new ones.
type wholeAnswer struct{ reasoning, text, calls, finish string }

func (r reply) answer() wholeAnswer {
	whole := wholeAnswer{text: r.text(), finish: r.finish()}
	for _, document := range r.documents() {
		for _, part := range document.Get("choices.0.[message,delta]").Array() {
			whole.reasoning += cmp.Or(part.Get("reasoning").Str, part.Get("reasoning_content").Str)
			for _, call := range part.Get("tool_calls").Array() {
				whole.calls += call.Get("function.name").Str + call.Get("function.arguments").Str
			}
		}
	}
	return whole
}

// scriptSays returns what a script of enginesDir prints.
func scriptSays(t *testing.T, script string, args ...string) string {
	t.Helper()
	command := exec.Command(enginesDir+"/"+script, args...)
	command.Stderr = t.Output()
	output, err := command.Output()
	if err != nil {
		t.Fatalf("%s %s: %v", script, args, err)
	}
	return strings.TrimSpace(string(output))
}
