package e2e

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"flotilla/worker/sim"
)

// engine is a simulated engine in the test's process. It records what it is
// sent, and any route can be given another handler.
type engine struct {
	t         *testing.T
	url       string
	server    *httptest.Server
	simulator *sim.Server
	worker    *process
	crashed   atomic.Bool

	mu        sync.Mutex
	last      map[string]received // by path
	overrides map[string]http.HandlerFunc
}

// probes is the User-Agent of the requests with which a worker measures its weights. They are
// not recorded, and only an override under this name takes them from the simulator.
const probes = "flotilla-probe"

type received struct {
	header http.Header
	body   string
}

func startEngine(t *testing.T, config sim.Config) *engine {
	t.Helper()
	simulator, err := sim.New(config)
	if err != nil {
		t.Fatal(err)
	}
	e := &engine{t: t, simulator: simulator, last: map[string]received{}, overrides: map[string]http.HandlerFunc{}}
	e.server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if e.crashed.Load() {
			panic(http.ErrAbortHandler)
		}
		body, _ := io.ReadAll(r.Body)
		r.Body = io.NopCloser(bytes.NewReader(body))
		e.mu.Lock()
		handler := e.overrides[probes]
		if r.UserAgent() != probes {
			e.last[r.URL.Path], handler = received{r.Header.Clone(), string(body)}, e.overrides[r.URL.Path]
		} else if r.URL.Path == "/v1/responses" { // which asks for penalties, and measures nothing
			handler = nil
		}
		e.mu.Unlock()
		if handler == nil {
			handler = simulator.ServeHTTP
		}
		handler(w, r)
	}))
	e.url = e.server.URL
	t.Cleanup(func() {
		e.crash()
		simulator.Close()
	})
	return e
}

// crash closes the engine's port and connections. They close one by one, and like a dead
// process it answers on none of them meanwhile.
func (e *engine) crash() {
	e.crashed.Store(true)
	_ = e.server.Listener.Close()
	e.server.CloseClientConnections()
}

// override replaces a route's handler, or restores it if handler is nil.
func (e *engine) override(path string, handler http.HandlerFunc) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.overrides[path] = handler
}

func (e *engine) lastRequest(path string) received {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.last[path]
}

// inject makes no connection to an engine in this process, so its handlers may call it
// while the test is ending.
func (e *engine) inject(faults string) {
	e.t.Helper()
	var got reply
	if e.simulator == nil {
		got = post(e.t, e.url+"/sim/faults", faults)
	} else {
		recorder := httptest.NewRecorder()
		e.simulator.ServeHTTP(recorder, httptest.NewRequest(http.MethodPost, "/sim/faults", strings.NewReader(faults)))
		got = reply{status: recorder.Code, body: recorder.Body.String()}
	}
	if got.status/100 != 2 {
		e.t.Fatalf("inject %s: %s", faults, got.body)
	}
}

func (e *engine) stat(name string) int64 { return get(e.t, e.url+"/sim/stats").get(name).Int() }

func (e *engine) awaitStat(name string, want int64) {
	e.t.Helper()
	await(e.t, func() error { return differs("the engine's "+name, e.stat(name), want) })
}

// answer returns a handler with a fixed reply.
func answer(status int, contentType, body string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", contentType)
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body)
	}
}

// streamFrom returns a handler that flushes each event of the channel, until it is closed.
func streamFrom(events <-chan string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		for {
			_ = http.NewResponseController(w).Flush()
			select {
			case <-r.Context().Done():
				return
			case event, more := <-events:
				if !more {
					return
				}
				_, _ = fmt.Fprintf(w, "data: %s\n\n", event)
			}
		}
	}
}

// chatChunk returns a chunk with this delta, which finishes if a reason is given.
func chatChunk(delta string, finish ...string) string {
	reason := "null"
	if len(finish) > 0 {
		reason = fmt.Sprintf("%q", finish[0])
	}
	return fmt.Sprintf(`{"id":"chatcmpl-1","object":"chat.completion.chunk","choices":[{"index":0,"delta":%s,"finish_reason":%s}]}`, delta, reason)
}

func usageChunk(prompt, completion int) string {
	return fmt.Sprintf(`{"id":"chatcmpl-1","object":"chat.completion.chunk","choices":[],"usage":{"prompt_tokens":%d,"completion_tokens":%d,"total_tokens":%d}}`,
		prompt, completion, prompt+completion)
}
