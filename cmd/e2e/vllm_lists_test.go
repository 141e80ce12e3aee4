//go:build vllm

package e2e

import (
	"strings"
	"testing"
	"time"
)

func TestVLLMServesAChatAmongThePromptsOfAList(t *testing.T) {
	const prompts, batch = 200, 4
	engine := startVLLM(t, "VLLM_LIST_URL", "python", gpt2Model, "--max-model-len", "2048", "--max-num-seqs", "4")
	r := startRouter(t)
	r.attach("a", engine.await(t))
	finished := func() float64 { return r.scrape().sum("vllm:request_success_total") }
	list := later(func() reply { return r.post(completionPath, promptList(prompts, 24)) })

	// The engine's queue holds the list's first 32 prompts, and later only a few. A chat is ahead of all the others.
	for _, c := range []struct{ after, mostAhead float64 }{{batch, 32 + 4*batch}, {64, 8 * batch}} {
		await(t, func() error { return differs("the list has come far enough", finished() >= c.after, true) })
		before, asked := finished(), time.Now()
		answer := openStream(t, r.api+chatPath, chat("hi", withUsage, `"max_tokens":2`))
		answer.until("data:")
		took, ahead := time.Since(asked), finished()-before
		t.Logf("after %v prompts, a chat's first token took %v, in which %v more finished", before, took.Round(time.Millisecond), ahead)
		expect(t, "the chat was served in its turn", ahead <= c.mostAhead, true)
		answer.rest().ok(t)
	}
	await(t, func() error {
		return differs("the engine's queue shows", r.worker("a").Get("engine_waiting").Int() > 0, true)
	})
	if engine.process != nil {
		expect(t, "its load is read from the short page", strings.Count(engine.log(), "GET /metrics/?name") > 1, true)
	}
	expect(t, "choices", (<-list).ok(t).get("choices.#").Int(), prompts)
}
