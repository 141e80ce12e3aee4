package llamacpp

import (
	"bytes"
	"encoding/json"
	"flag"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/worker/engine"
	"flotilla/internal/worker/engine/enginetest"
)

// To record anew, start these servers and give their URLs:
//
//	deploy/test-engines/llamacpp.sh serve distilgpt2 --port 8080 -c 1024 -np 2 -n 7 -a small,other &
//	deploy/test-engines/llamacpp.sh serve scripted --port 8081 -c 1024 -np 1 &
//	go test ./internal/worker/engine/llamacpp -record-llamacpp http://127.0.0.1:8080 -record-scripted http://127.0.0.1:8081
var (
	llamaRecordURL   = flag.String("record-llamacpp", "", "record the exchanges of the llama.cpp tests from this server")
	llamaScriptedURL = flag.String("record-scripted", "", "record those with tool calls from this one")
)

type llamaExchange struct {
	Request     string `json:"request"` // method, path and body
	Status      int    `json:"status"`
	ContentType string `json:"content_type"`
	Reply       string `json:"reply"`
}

// llamaReplay is a server that answers what a real one answered to the same request.
type llamaReplay struct {
	t       *testing.T
	client  *engine.Client
	adapter engine.Adapter
	source  string // the server to record from

	mu        sync.Mutex // guards the rest
	exchanges []llamaExchange
	override  http.HandlerFunc
}

// replayLlamaCpp detects the engine of the test's own recording.
func replayLlamaCpp(t *testing.T) *llamaReplay {
	t.Helper()
	r := &llamaReplay{t: t, source: *llamaRecordURL}
	server := httptest.NewServer(r)
	t.Cleanup(server.Close)
	var err error
	if r.client, err = engine.NewClient(server.URL, ""); err != nil {
		t.Fatal(err)
	}
	r.use("detect", func() { r.adapter, err = engine.Detect(t.Context(), r.client, 0, Kind) })()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(r.use(strings.TrimPrefix(t.Name(), "TestLlamaCpp"), func() {}))
	return r
}

// use loads a recording and runs a step. What it returns saves the recording, if one is being made.
func (r *llamaReplay) use(name string, step func()) (save func()) {
	file := filepath.Join("testdata", name+".json")
	r.exchanges = nil
	if text, err := os.ReadFile(file); err == nil && *llamaRecordURL == "" {
		if err := json.Unmarshal(text, &r.exchanges); err != nil {
			r.t.Fatal(err)
		}
	}
	step()
	return func() {
		if *llamaRecordURL == "" || len(r.exchanges) == 0 {
			return
		}
		var text bytes.Buffer
		encoder := json.NewEncoder(&text)
		encoder.SetEscapeHTML(false)
		encoder.SetIndent("", " ")
		_ = encoder.Encode(r.exchanges) // strings and numbers always encode
		if err := os.WriteFile(file, text.Bytes(), 0o644); err != nil {
			r.t.Error(err)
		}
	}
}

func (r *llamaReplay) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.override != nil {
		r.override(w, request)
		return
	}
	body, _ := io.ReadAll(request.Body)
	key := strings.TrimSpace(request.Method + " " + request.URL.Path + " " + string(body))
	at := slices.IndexFunc(r.exchanges, func(e llamaExchange) bool { return e.Request == key })
	switch {
	case at >= 0:
	case *llamaRecordURL != "":
		at, r.exchanges = len(r.exchanges), append(r.exchanges, r.record(key, request, body))
	case string(body) == "{}":
		http.NotFound(w, request) // the probe of a route that is newer than the recording
		return
	default:
		r.t.Errorf("not recorded: %s", key)
		http.Error(w, "not recorded", http.StatusTeapot)
		return
	}
	w.Header().Set("Content-Type", r.exchanges[at].ContentType)
	w.WriteHeader(r.exchanges[at].Status)
	_, _ = io.WriteString(w, r.exchanges[at].Reply)
}

func (r *llamaReplay) record(key string, request *http.Request, body []byte) llamaExchange {
	forwarded, _ := http.NewRequest(request.Method, r.source+request.URL.Path, bytes.NewReader(body))
	forwarded.Close = true
	response, err := http.DefaultClient.Do(forwarded)
	if err != nil {
		panic(err)
	}
	defer func() { _ = response.Body.Close() }()
	reply, _ := io.ReadAll(response.Body)
	return llamaExchange{key, response.StatusCode, response.Header.Get("Content-Type"), string(reply)}
}

// answer replaces the recording with a handler.
func (r *llamaReplay) answer(handler http.HandlerFunc) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.override = handler
}

func llamaRequest(t *testing.T, path, body string) engine.Request {
	t.Helper()
	route, _, _ := protocol.FindRoute(path)
	object, err := jsonedit.Parse([]byte(body))
	if err != nil {
		t.Fatal(err)
	}
	return engine.Request{Route: route, Target: path, JSON: object}
}

// send goes through the adapter.
func (r *llamaReplay) send(path, body string) (int, jsonedit.Value) {
	r.t.Helper()
	got := enginetest.Relay(r.t, r.adapter, path, body)
	return got.Status, jsonedit.Value(got.Documents[0])
}

// direct goes round the adapter.
func (r *llamaReplay) direct(path, body string) (int, jsonedit.Value) {
	r.t.Helper()
	got := enginetest.Relay(r.t, r.client, path, body)
	return got.Status, jsonedit.Value(got.Documents[0])
}
