//go:build vllm || sglang || llamacpp

package e2e

import (
	"net/http"
	"testing"
)

// awaitEngine waits until a real engine serves. Its process is nil if the test did not start it.
func awaitEngine(t *testing.T, engine *process, url string) {
	t.Helper()
	await(t, func() error {
		if engine != nil && !engine.running() {
			t.Fatalf("the engine has ended; `%s setup` installs it", engine.cmd.Path)
		}
		got, _ := call(t.Context(), http.MethodGet, url+"/health", "")
		return differs(url+"/health", got.status, http.StatusOK)
	})
}
