//go:build llamacpp

package e2e

import (
	"os"
	"path/filepath"
	"testing"
	"time"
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

// At eight bits, other kernels move the figures by 0.05, and this retraining by 0.08.
func TestLlamaCppCheckpointsAreToldApartByTheirFiles(t *testing.T) {
	const file = gpt2Model + ".gguf"
	quantize := func(from string) string {
		program, to := filepath.Join(filepath.Dir(scriptSays(t, "llamacpp.sh", "program")), "llama-quantize"), filepath.Join(t.TempDir(), file)
		expect(t, "exit status of quantizing", startProgram(t, program, from, to, "Q8_0", "1").awaitExit(), 0)
		return to
	}
	original := filepath.Join(scriptSays(t, "models.sh", "path", gpt2Model), file)
	served, copied, retrained := quantize(original), quantize(original), quantize(retrain(t, file, t.TempDir(), 0.01))
	written := time.Now()
	await(t, func() error { // a process's start is known only to the second
		return differs("the files are older than the engines", time.Since(written) > time.Second, true)
	})
	first, body := startLlama(t, 256, "--model", served), chat(travel, withUsage, twentyTokens)
	cut := func(meanwhile func(*router), flags ...string) reply {
		return cutBetween(t, first.url, startLlama(t, 256, flags...).url, chatPath, body, meanwhile)
	}

	got := cut(func(*router) {}, "--model", copied, "-fa", "on", "-ctk", "f16", "-ctv", "f16")
	expect(t, "a copy with other kernels continues", got.get("metrics.routing.workers").Raw, `["first","second"]`)
	expectNotContinued(t, cut(func(r *router) {
		expect(t, "differences", r.inStatus("models.0.variants.#.differs_in"), `[["weights"]]`)
	}, "--model", retrained), "in their weights")

	if err := os.Rename(retrained, served); err != nil {
		t.Fatal(err)
	}
	expectNotContinued(t, cut(func(*router) {}, "--model", served), "in their weights, possibly")
}
