//go:build llamacpp

package e2e

import (
	"os"
	"path/filepath"
	"testing"
)

func TestLlamaCppModelsAreToldApartByWhatTheyDo(t *testing.T) {
	const file = gpt2Model + ".gguf"
	renamed := filepath.Join(t.TempDir(), "renamed.gguf")
	if err := os.Symlink(filepath.Join(scriptSays(t, "models.sh", "path", gpt2Model), file), renamed); err != nil {
		t.Fatal(err)
	}
	first := startLlama(t, 256)
	body := chat(travel, withUsage, twentyTokens)
	for name, c := range map[string]struct {
		flags      []string
		difference string
	}{
		"the same weights in another file, with other kernels": {[]string{"--model", renamed, "-fa", "on", "-ctk", "f16", "-ctv", "f16"}, ""},
		"other weights in a file of the same name":             {[]string{"--model", retrain(t, file, t.TempDir(), 0.02)}, "weights"},
		"another template":  {[]string{"--chat-template", "chatml"}, "chat template"},
		"another tokenizer": {[]string{"--override-kv", "tokenizer.ggml.pre=str:qwen2"}, "tokenizer"},
	} {
		t.Run(name, func(t *testing.T) {
			got := cutBetween(t, first.url, startLlama(t, 256, c.flags...).url, chatPath, body, func(r *router) {
				expect(t, "the fleet has one variant", r.inStatus("models.0.variants.#") == "1", c.difference == "")
			})
			if c.difference != "" {
				expectNotContinued(t, got, c.difference)
			} else {
				expect(t, "text", got.text(), post(t, first.url+chatPath, body).ok(t).text())
			}
		})
	}
}
