//go:build ollama

package e2e

import (
	"net/http"
	"testing"
)

func TestOllamaLaunchedByAWorker(t *testing.T) {
	r, home := startRouter(t), t.TempDir()
	worker := r.startWorker("a", "--", "env", "OLLAMA_CONTEXT_LENGTH=256", ollamaScript, "serve", home)
	url := worker.awaitLog("listening").Get("engine_url").Str
	answers := func() bool {
		_, err := call(t.Context(), http.MethodGet, url+"/api/version", "")
		return err == nil
	}
	await(t, func() error { return differs("it answers on the port that the worker chose", answers(), true) })
	expect(t, "exit status of making the model", startProgram(t, "env", "OLLAMA_HOST="+url, ollamaScript, "create", home).awaitExit(), 0)
	r.awaitState("a", "ready")
	r.post(chatPath, chat("hi", `"model":"tiny","max_tokens":2`)).ok(t)
	worker.stop()
	expect(t, "it outlives its worker", answers(), false)
}
