package e2e

import "testing"

func TestAWorkerSaysThatItCannotUseAUnixSocket(t *testing.T) {
	t.Parallel()
	r, socket := startRouter(t), t.TempDir()+"/engine.sock"
	for _, url := range []string{"unix://" + socket, "unix:" + socket, "http+unix://" + socket, socket} {
		worker := r.startWorker("a", "--engine-url", url)
		expect(t, "it fails with "+url, worker.awaitExit() != 0, true)
		expectIn(t, worker.log(), "not reached over a Unix socket")
	}
}
