package e2e

import (
	"bytes"
	"crypto/rand"
	"io"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"flotilla/worker/sim"
)

// plainBinary is built without the race detector, which takes terabytes of address space.
var plainBinary = sync.OnceValues(func() (string, error) {
	path := filepath.Join(filepath.Dir(binary), "flotilla-plain")
	return path, exec.Command("go", "build", "-o", path, "flotilla/cmd/flotilla").Run()
})

// startLimited runs a flotilla command after `ulimit` with the given option.
func startLimited(t *testing.T, limit string, args ...string) *process {
	t.Helper()
	program, err := plainBinary()
	if err != nil {
		t.Fatal(err)
	}
	return startProgram(t, "sh", append([]string{"-c", "ulimit " + limit + ` && exec "$@"`, "sh", program}, args...)...)
}

// engineOfLargeBodies returns the URL of an engine that answers a large chat without keeping or parsing it.
func engineOfLargeBodies(t *testing.T) string {
	e := startEngine(t, sim.Config{Instant: true})
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.ContentLength < 1<<20 {
			e.simulator.ServeHTTP(w, r)
			return
		}
		_, _ = io.Copy(io.Discard, r.Body)
		answer(200, "application/json", `{"choices":[{"index":0,"message":{"content":"ok"},"finish_reason":"stop"}],"usage":{"prompt_tokens":9,"completion_tokens":1}}`)(w, r)
	}))
	t.Cleanup(front.Close)
	return front.URL
}

func paddedChat(mebibytes int) string {
	return chat("hi", `"max_tokens":1`, `"padding":"`+strings.Repeat("a", mebibytes<<20)+`"`)
}

// postChunked sends a body without saying how long it is, and returns the status.
func postChunked(t *testing.T, url string, body io.Reader, encoding string) int {
	request := newPost(t, url, nil, "Content-Encoding", encoding)
	request.Body, request.ContentLength = io.NopCloser(body), -1
	response, err := httpClient.Do(request)
	if err != nil {
		t.Error(err)
		return 0
	}
	defer response.Body.Close()
	return response.StatusCode
}

func TestLargeBodiesCannotCrashAFleetUnderAUlimit(t *testing.T) {
	t.Parallel()
	legal, tooLarge := paddedChat(127), paddedChat(200)
	bomb := compressed("zstd", tooLarge)
	for _, limit := range []string{"-v 2097152", "-d 1048576"} {
		t.Run(limit, func(t *testing.T) {
			cluster := rand.Text()
			r := awaitRouter(startLimited(t, limit, "router", "--port", "0", "--admin-port", "0", "--gossip-port", "0", "--cluster-name", cluster), cluster)
			startLimited(t, limit, "worker", "--join", r.gossip, "--cluster-name", cluster, "--name", "a", "--engine-url", engineOfLargeBodies(t))
			r.awaitState("a", "ready")
			url := r.api + chatPath
			expect(t, "a chunked body's status", postChunked(t, url, strings.NewReader(tooLarge), ""), http.StatusRequestEntityTooLarge)
			expect(t, "a compressed body's status", postChunked(t, url, bytes.NewReader(bomb), "zstd"), http.StatusRequestEntityTooLarge)

			var clients sync.WaitGroup
			for range 4 {
				for encoding, body := range map[string]io.Reader{"": strings.NewReader(tooLarge), "zstd": bytes.NewReader(bomb)} {
					clients.Go(func() {
						if status := postChunked(t, url, body, encoding); status != http.StatusRequestEntityTooLarge && status != http.StatusTooManyRequests {
							t.Errorf("one of several at once got %d", status)
						}
					})
				}
			}
			clients.Wait()

			r.awaitNothingHeld()
			r.post(chatPath, legal).ok(t)
			r.awaitNothingHeld()
			expect(t, "a legal chunked body's status", postChunked(t, url, strings.NewReader(legal), ""), http.StatusOK)
		})
	}
}

func TestAWorkerUnderAUlimitTakesLargeBodiesInTurn(t *testing.T) {
	t.Parallel()
	// Under the race detector the router would take a minute over these bodies.
	cluster := rand.Text()
	r := awaitRouter(startLimited(t, "-c 0", "router", "--port", "0", "--admin-port", "0", "--gossip-port", "0", "--cluster-name", cluster, "--max-payload-size", "1GiB"), cluster)
	startLimited(t, "-v 2097152", "worker", "--join", r.gossip, "--cluster-name", r.cluster, "--name", "a", "--engine-url", engineOfLargeBodies(t))
	r.awaitState("a", "ready")
	body := paddedChat(100)
	var clients sync.WaitGroup
	for range 6 {
		clients.Go(func() { expect(t, "status", r.post(chatPath, body).status, http.StatusOK) })
	}
	clients.Wait()
	expectIn(t, r.post(chatPath, paddedChat(210)).body, "too large for the worker's memory limit")
	r.post(chatPath, chat("hi")).ok(t)
}
