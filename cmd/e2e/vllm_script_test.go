//go:build vllm

package e2e

import "testing"

func TestVLLMReasonsAndCallsTools(t *testing.T) {
	flags := []string{"--max-model-len", "1024", "--enable-auto-tool-choice", "--tool-call-parser", "hermes", "--reasoning-parser", "qwen3"}
	python, rust := awaitEngines(t,
		startVLLM(t, "VLLM_SCRIPTED_PYTHON_URL", "python", scriptedModel, flags...),
		startVLLM(t, "VLLM_SCRIPTED_RUST_URL", "rust", scriptedModel, flags...))
	for name, url := range map[string]string{"python": python, "rust": rust} {
		t.Run(name, func(t *testing.T) {
			checkScriptIsRelayed(t, url)
			tally := cutScriptEverywhere(t, url)
			if name == "python" && chosenVLLM(t).takesChatIDs {
				expect(t, "cuts before the calls that were not resumed", tally.refusedBeforeEndOfText, 0)
			}
		})
	}
}
