package sglang

import (
	"encoding/json"
	"io"
	"net/http"
	"os"
	"reflect"
	"strings"
	"sync"
	"testing"

	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/worker/engine"
	"flotilla/internal/worker/engine/enginetest"
)

const testModel = "distilgpt2"

// recording is a line of testdata. Those of recorded.jsonl come from
// a real server. Those of from-source.jsonl do not, and have no request.
type recording struct {
	Name, Path, Request, Reply string
	Status                     int
	ContentType                string `json:"content_type"`
}

// replay is a server that answers only the very requests that were
// recorded, and the paths for which a test has chosen a reply.
type replay struct {
	t         *testing.T
	client    *engine.Client
	exchanges []recording

	mu     sync.Mutex
	chosen map[string]recording // by path
	calls  map[string]int       // by path
	last   jsonedit.Value       // the latest body
}

func replaySGLang(t *testing.T) *replay {
	t.Helper()
	r := &replay{t: t, chosen: map[string]recording{}, calls: map[string]int{}}
	for _, file := range []string{"recorded", "from-source"} {
		lines, err := os.ReadFile("testdata/" + file + ".jsonl")
		if err != nil {
			t.Fatal(err)
		}
		for line := range strings.Lines(string(lines)) {
			var exchange recording
			if err := json.Unmarshal([]byte(line), &exchange); err != nil {
				t.Fatal(err)
			}
			r.exchanges = append(r.exchanges, exchange)
		}
	}
	r.client = enginetest.ClientOf(t, r)
	return r
}

func (r *replay) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	body, _ := io.ReadAll(request.Body)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.calls[request.RequestURI]++
	r.last = jsonedit.Value(body)
	exchange, found := r.chosen[request.RequestURI]
	for i := 0; !found && i < len(r.exchanges); i++ {
		exchange = r.exchanges[i]
		found = exchange.Path == request.RequestURI && equalAsJSON(exchange.Request, string(body))
	}
	if !found {
		r.t.Errorf("never recorded: %s %s", request.RequestURI, body)
		exchange = recording{Status: http.StatusTeapot}
	}
	w.Header().Set("Content-Type", exchange.ContentType)
	w.WriteHeader(exchange.Status)
	_, _ = io.WriteString(w, exchange.Reply)
}

func equalAsJSON(a, b string) bool {
	var x, y any
	return a == b || json.Unmarshal([]byte(a), &x) == nil && json.Unmarshal([]byte(b), &y) == nil && reflect.DeepEqual(x, y)
}

func (r *replay) exchange(name string) recording {
	r.t.Helper()
	for _, exchange := range r.exchanges {
		if exchange.Name == name {
			return exchange
		}
	}
	r.t.Fatalf("no exchange is named %s", name)
	return recording{}
}

// choose makes the named reply, with these members changed, the answer to anything on its path.
func (r *replay) choose(name string, changes ...string) {
	r.t.Helper()
	exchange := r.exchange(name)
	exchange.Reply = withMembers(exchange.Reply, changes...)
	r.answer(exchange)
}

func (r *replay) answer(exchange recording) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.chosen[exchange.Path] = exchange
}

// withMembers takes key, JSON, key, JSON. An empty JSON removes the member.
func withMembers(object string, changes ...string) string {
	for i := 0; i < len(changes); i += 2 {
		object = string(jsonedit.Value(object).With(changes[i], jsonedit.Value(changes[i+1])))
	}
	return object
}

func (r *replay) lastBody() jsonedit.Value {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.last
}

func (r *replay) callsTo(path string) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.calls[path]
}

func (r *replay) detect() engine.Adapter {
	r.t.Helper()
	adapter, err := engine.Detect(r.t.Context(), r.client, 0, Kind)
	if err != nil {
		r.t.Fatal(err)
	}
	return adapter
}

// documents returns the reply as it came: its body, or the data of each event.
func (e recording) documents() (documents []string) {
	for event := range strings.SplitSeq(strings.TrimSpace(e.Reply), "\n\n") {
		documents = append(documents, strings.TrimPrefix(event, "data: "))
	}
	return documents
}
