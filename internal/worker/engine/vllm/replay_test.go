package vllm

import (
	"bytes"
	"encoding/json"
	"flag"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"flotilla/internal/worker/engine"
	"flotilla/internal/worker/engine/enginetest"
)

// deploy/test-engines/record-vllm-adapter.sh starts each engine and passes these flags.
var (
	recordName = flag.String("record", "", "record this capture anew")
	recordURL  = flag.String("record-from", "", "from the engine at this URL")
)

// capture is a file of exchanges with a real engine that served the scripted model, and how that was started.
type capture struct {
	name, version string
	limit         int
	rust          bool
	speculates    bool
	// tuned has --enable-prompt-token-ids where that exists, and a generation config
	// with a presence penalty and a budget of 100 tokens.
	tuned bool
}

var captures = []capture{
	{name: "0.32-python", version: "0.32.0", limit: 4096, speculates: true},
	{name: "0.32-rust", version: "0.32.0", limit: 1024, rust: true},
	{name: "0.36-python", version: "0.36.0", limit: 1024},
	{name: "0.36-python-tuned", version: "0.36.0", limit: 1024, tuned: true},
	{name: "0.36-rust", version: "0.36.0", limit: 1024, rust: true, tuned: true},
}

type exchange struct {
	Request     string `json:"request"` // method, path and body
	Status      int    `json:"status"`
	ContentType string `json:"content_type"`
	Reply       string `json:"reply"`
}

// replay is a server that answers what a real one answered to the same request.
type replay struct {
	capture
	t       *testing.T
	client  *engine.Client
	adapter engine.Adapter

	mu        sync.Mutex // guards the rest
	exchanges []exchange
	detected  bool
}

// onEveryCapture runs a test on each, with its engine detected.
func onEveryCapture(t *testing.T, test func(t *testing.T, r *replay)) {
	for _, c := range captures {
		if *recordName == "" || *recordName == c.name {
			t.Run(c.name, func(t *testing.T) { test(t, openCapture(t, c).detect()) })
		}
	}
}

func openCapture(t *testing.T, c capture) *replay {
	r := &replay{capture: c, t: t}
	file := filepath.Join("testdata", c.name+".json")
	if text, err := os.ReadFile(file); err == nil {
		if err := json.Unmarshal(text, &r.exchanges); err != nil {
			t.Fatal(err)
		}
	}
	if *recordName == c.name {
		t.Cleanup(func() { r.save(file) })
	}
	r.client = enginetest.ClientOf(t, r)
	return r
}

func (r *replay) detect() *replay {
	var err error
	if r.adapter, err = engine.Detect(r.t.Context(), r.client, 0, Kind); err != nil {
		r.t.Fatal(err)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.detected = true
	return r
}

func (r *replay) save(file string) {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", " ")
	_ = encoder.Encode(r.exchanges) // strings and numbers always encode
	if err := os.WriteFile(file, text.Bytes(), 0o644); err != nil {
		r.t.Error(err)
	}
}

// edit changes the recorded reply to a request until the test ends, and returns what it was.
func (r *replay) edit(request string, change func(reply string) string) string {
	r.mu.Lock()
	defer r.mu.Unlock()
	at := slices.IndexFunc(r.exchanges, func(e exchange) bool { return e.Request == request })
	if at < 0 {
		r.t.Fatalf("not recorded: %s", request)
	}
	recorded := r.exchanges[at].Reply
	r.exchanges[at].Reply = change(recorded)
	r.t.Cleanup(func() { r.exchanges[at].Reply = recorded })
	return recorded
}

func (r *replay) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	r.mu.Lock()
	defer r.mu.Unlock()
	body, _ := io.ReadAll(request.Body)
	key := strings.TrimSpace(request.Method + " " + request.URL.RequestURI() + " " + string(body))
	at := slices.IndexFunc(r.exchanges, func(e exchange) bool { return e.Request == key })
	switch {
	case at >= 0:
	case *recordName == r.name:
		at, r.exchanges = len(r.exchanges), append(r.exchanges, record(key, request, body))
	case !r.detected || request.Method == http.MethodGet:
		http.NotFound(w, request) // the probe of a route that is newer than the capture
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

// unread matches the lines of /metrics that are left out of a capture: help texts and times of creation.
var unread = regexp.MustCompile(`(?m)^(# HELP |(# TYPE )?\S+_created\b).*\n`)

func record(key string, request *http.Request, body []byte) exchange {
	forwarded, _ := http.NewRequest(request.Method, *recordURL+request.URL.RequestURI(), bytes.NewReader(body))
	forwarded.Header, forwarded.Close = request.Header, true
	response, err := http.DefaultClient.Do(forwarded)
	if err != nil {
		panic(err)
	}
	defer func() { _ = response.Body.Close() }()
	reply, _ := io.ReadAll(response.Body)
	if request.URL.Path == "/metrics" {
		reply = unread.ReplaceAll(reply, nil)
	}
	return exchange{key, response.StatusCode, response.Header.Get("Content-Type"), string(reply)}
}

func (r *replay) send(path, body string) enginetest.Relayed {
	r.t.Helper()
	return enginetest.Relay(r.t, r.adapter, path, body)
}
