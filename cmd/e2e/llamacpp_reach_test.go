//go:build llamacpp

package e2e

import (
	"path/filepath"
	"testing"
)

// checkLlamaIsReached uses the routes that a worker needs besides the one for chat.
func checkLlamaIsReached(t *testing.T, r *router) {
	t.Helper()
	r.awaitState("a", "ready")
	expect(t, "engine and limit", r.worker("a").Get("[engine,max_model_len]").Raw, `["llamacpp",256]`)
	for _, path := range []string{chatPath, messagesPath, "/completion"} {
		for _, stream := range []string{`"stream":false`, `"stream":true`} {
			r.post(path, llamaPrompt(path, "hi", stream), bearer("alice")...).ok(t)
		}
	}
}

func TestLlamaCppIsReachedWhateverItsFlags(t *testing.T) {
	serve := []string{"serve", scriptedModel, "--ctx-size", "256", "--parallel", "1", "--no-slots", "--api-key", "one,two"}

	t.Run("launched under a prefix", func(t *testing.T) {
		r := llamaKeys(t)
		r.startWorker("a", append([]string{"--", llamaScript}, append(serve, "--api-prefix", "/llm/v1")...)...)
		checkLlamaIsReached(t, r)
		// Without /slots, nothing shows that a slot still holds the key's own prompt.
		expect(t, "reused tokens", r.post("/completion", llamaPrompt("/completion", "hi"), bearer("alice")...).ok(t).reused(), 0)
	})

	t.Run("attached under a prefix, with TLS", func(t *testing.T) {
		certificate, key, _ := newCertificate(t)
		certFile, keyFile := writeFile(t, filepath.Join(t.TempDir(), "cert"), certificate), writeFile(t, filepath.Join(t.TempDir(), "key"), key)
		t.Setenv("SSL_CERT_FILE", certFile)
		r, port := llamaKeys(t), freePort(t)
		startProgram(t, llamaScript, append(serve, "--api-prefix", "/llm", "--port", port, "--ssl-cert-file", certFile, "--ssl-key-file", keyFile)...)
		r.startWorker("a", "--engine-url", "https://127.0.0.1:"+port+"/llm", "--engine-api-key", "two")
		checkLlamaIsReached(t, r)
	})
}
