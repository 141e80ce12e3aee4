//go:build vllm

package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// resolveAdapters gives the engines that start next vLLM's resolver for a folder, and returns
// that. For an engine that is already running, its variable must name the folder here too.
func resolveAdapters(t *testing.T) string {
	const variable = "VLLM_LORA_RESOLVER_CACHE_DIR"
	if os.Getenv(variable) == "" {
		t.Setenv(variable, t.TempDir())
	}
	return os.Getenv(variable)
}

func checkResolvedAdapter(t *testing.T, url, resolvable string) {
	r := startRouter(t)
	r.attach("a", url)
	body := completion("<|im_start|>assistant\n", `"model":"on-demand","temperature":0,"max_tokens":12`)
	r.post(completionPath, body).refused(t, 404, "Known models")

	folder := filepath.Join(resolvable, "on-demand")
	if err := os.Mkdir(folder, 0o700); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(folder) })
	config, err := os.ReadFile(writeAdapter(t, folder, 4) + "/adapter_config.json")
	if err != nil {
		t.Fatal(err)
	}
	writeIn(t, folder, "adapter_config.json", []byte(strings.Replace(string(config), "{", `{"base_model_name_or_path":"`+scriptedModel+`",`, 1)))
	got := r.post(completionPath, body).ok(t)
	expect(t, "the model", got.get("model").Str, "on-demand")
	expect(t, "the text", got.text(), post(t, url+completionPath, body).ok(t).text())
	post(t, url+"/v1/unload_lora_adapter", `{"lora_name":"on-demand"}`).ok(t)
}
