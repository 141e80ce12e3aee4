//go:build vllm

package e2e

import "testing"

func TestVLLMReasonsAndCallsTools(t *testing.T) {
	flags := []string{"--max-model-len", "1024", "--enable-auto-tool-choice", "--tool-call-parser", "hermes", "--reasoning-parser", "qwen3"}
	engines := map[string]vllmServer{
		"python": startVLLM(t, "VLLM_SCRIPTED_PYTHON_URL", "python", scriptedModel, flags...),
		"rust":   startVLLM(t, "VLLM_SCRIPTED_RUST_URL", "rust", scriptedModel, flags...),
	}
	takesIDs := "python"
	if flag := chosenVLLM(t).chatIDsFlag; flag != "" {
		takesIDs = "python " + flag
		engines[takesIDs] = startVLLM(t, "VLLM_SCRIPTED_IDS_URL", "python", scriptedModel, append(flags, flag)...)
	}
	for name, engine := range engines {
		t.Run(name, func(t *testing.T) {
			url := engine.await(t)
			checkScriptIsRelayed(t, url)
			if tally := cutScriptEverywhere(t, url); name == takesIDs {
				expect(t, "cuts before the calls that were not resumed", tally.refusedBeforeEndOfText, 0)
			}
		})
	}
}
