//go:build vllm

package e2e

import (
	"strings"
	"testing"
)

func TestVLLMReasonsAndCallsTools(t *testing.T) {
	flags := []string{"--max-model-len", "1024", "--enable-auto-tool-choice", "--tool-call-parser", "hermes", "--reasoning-parser", "qwen3"}
	engines := map[string]vllmServer{
		"python": startVLLM(t, "VLLM_SCRIPTED_PYTHON_URL", "python", scriptedModel, flags...),
		"rust":   startVLLM(t, "VLLM_SCRIPTED_RUST_URL", "rust", scriptedModel, flags...),
	}
	const tuned = "python with ids and a default penalty"
	flags = append(flags, strings.Fields(chosenVLLM(t).chatIDsFlag)...)
	engines[tuned] = startVLLM(t, "VLLM_SCRIPTED_IDS_URL", "python", scriptedModel,
		append(flags, "--override-generation-config", `{"presence_penalty":0.01}`)...)
	for name, engine := range engines {
		t.Run(name, func(t *testing.T) {
			url := engine.await(t)
			checkScriptIsRelayed(t, url)
			if tally := cutScriptEverywhere(t, url, `"presence_penalty":0`); name == "rust" {
				// Its parser keeps back the line break that ends the reasoning, and a cut there is an error.
				expect(t, "at least 30 cuts were resumed", tally.sameText >= 30, true)
			} else {
				expect(t, "cuts before the calls that were not resumed", tally.refusedBeforeEndOfText, 0)
			}
			if name == tuned {
				cutWithSettings(t, url, engines["python"].await(t), map[string]bool{`"temperature":0`: false})
			}
		})
	}
}
