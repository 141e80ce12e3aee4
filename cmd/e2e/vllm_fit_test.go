//go:build vllm

package e2e

import "testing"

func TestVLLMsOfTwoLimitsAnswerAsTheLargerUnderFit(t *testing.T) {
	small, large := awaitEngines(t,
		startVLLM(t, "VLLM_512_URL", "python", gpt2Model, "--max-model-len", "512"),
		startVLLM(t, "VLLM_576_URL", "python", gpt2Model, "--max-model-len", "576"))
	r, largeAlone := startFitRouter(t), startRouter(t)
	r.attach("small", small)
	r.attach("large", large)
	largeAlone.attach("large", large)
	expect(t, "limit", r.limit(), 576)
	checkFit(r, largeAlone, append(fitCases(),
		fitCase{"truncation to the limit", completionPath, completion(dense(1200), endlessly, `"truncate_prompt_tokens":-1,"max_tokens":1`), handsBack},
		fitCase{"a message that looks short", messagesPath, chat(dense(530), `"temperature":0,"max_tokens":8`, streaming), handsBack},
	))
}
