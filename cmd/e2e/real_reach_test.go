//go:build vllm || sglang

package e2e

import (
	"path/filepath"
	"testing"
)

// checkReachedOverTLS attaches to an engine of scriptedModel that this command starts with TLS and a key.
func checkReachedOverTLS(t *testing.T, engine string, command ...string) {
	certificate, key, _ := newCertificate(t)
	certFile, keyFile := writeFile(t, filepath.Join(t.TempDir(), "cert"), certificate), writeFile(t, filepath.Join(t.TempDir(), "key"), key)
	t.Setenv("SSL_CERT_FILE", certFile)
	r, port := startRouter(t), freePort(t)
	startProgram(t, command[0], append(command[1:], "--port", port, "--ssl-certfile", certFile, "--ssl-keyfile", keyFile, "--api-key", "sk-hush")...)
	worker := r.attach("a", "https://127.0.0.1:"+port, "--engine-api-key", "sk-hush")
	expect(t, "engine", r.worker("a").Get("engine").Str, engine)
	expect(t, "its checkpoint", worker.awaitLog("identified the checkpoint").Get("kind").Str, "safetensors files")
	for _, stream := range []string{`"stream":false`, withUsage} {
		expect(t, "tokens", r.post(chatPath, chat("hi", `"max_tokens":4`, stream)).ok(t).get("usage.completion_tokens").Int(), 4)
	}
}
