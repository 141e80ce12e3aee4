package engine

import (
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"reflect"
	"strings"
	"sync"
	"testing"

	"flotilla/internal/metrics"
	"flotilla/internal/protocol"
	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/protocol/sse"
)

const sglangTestModel = "distilgpt2"

// sglangExchange is a line of testdata/sglang. Those of recorded.jsonl come from
// a real server. Those of from-source.jsonl do not, and have no request.
type sglangExchange struct {
	Name, Path, Request, Reply string
	Status                     int
	ContentType                string `json:"content_type"`
}

// sglangReplay is a server that answers only the very requests that were
// recorded, and the paths for which a test has chosen a reply.
type sglangReplay struct {
	t         *testing.T
	client    *Client
	exchanges []sglangExchange

	mu     sync.Mutex
	chosen map[string]sglangExchange // by path
	calls  map[string]int            // by path
	last   jsonedit.Value            // the latest body
}

func replaySGLang(t *testing.T) *sglangReplay {
	t.Helper()
	r := &sglangReplay{t: t, chosen: map[string]sglangExchange{}, calls: map[string]int{}}
	for _, file := range []string{"recorded", "from-source"} {
		lines, err := os.ReadFile("testdata/sglang/" + file + ".jsonl")
		if err != nil {
			t.Fatal(err)
		}
		for line := range strings.Lines(string(lines)) {
			var exchange sglangExchange
			if err := json.Unmarshal([]byte(line), &exchange); err != nil {
				t.Fatal(err)
			}
			r.exchanges = append(r.exchanges, exchange)
		}
	}
	r.client = clientOfHandler(t, r)
	return r
}

func clientOfHandler(t *testing.T, handler http.Handler) *Client {
	t.Helper()
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	client, err := NewClient(server.URL, "")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(client.Close)
	return client
}

func (r *sglangReplay) ServeHTTP(w http.ResponseWriter, request *http.Request) {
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
		exchange = sglangExchange{Status: http.StatusTeapot}
	}
	w.Header().Set("Content-Type", exchange.ContentType)
	w.WriteHeader(exchange.Status)
	_, _ = io.WriteString(w, exchange.Reply)
}

func equalAsJSON(a, b string) bool {
	var x, y any
	return a == b || json.Unmarshal([]byte(a), &x) == nil && json.Unmarshal([]byte(b), &y) == nil && reflect.DeepEqual(x, y)
}

func (r *sglangReplay) exchange(name string) sglangExchange {
	r.t.Helper()
	for _, exchange := range r.exchanges {
		if exchange.Name == name {
			return exchange
		}
	}
	r.t.Fatalf("no exchange is named %s", name)
	return sglangExchange{}
}

// choose makes the named reply, with these members changed, the answer to anything on its path.
func (r *sglangReplay) choose(name string, changes ...string) {
	r.t.Helper()
	exchange := r.exchange(name)
	exchange.Reply = withMembers(exchange.Reply, changes...)
	r.answer(exchange)
}

func (r *sglangReplay) answer(exchange sglangExchange) {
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

func (r *sglangReplay) lastBody() jsonedit.Value {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.last
}

func (r *sglangReplay) callsTo(path string) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.calls[path]
}

func (r *sglangReplay) detect() Adapter {
	r.t.Helper()
	adapter, err := Detect(r.t.Context(), r.client, 0)
	if err != nil {
		r.t.Fatal(err)
	}
	return adapter
}

func catalogNow(t *testing.T, adapter Adapter) Catalog {
	t.Helper()
	catalog, err := adapter.Catalog(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	return catalog
}

// relayed is what is left of a reply once its figures have been taken.
type relayed struct {
	status    int
	documents []string // the body, or the data of each event that is passed on
	report    metrics.Report
}

// relayThrough uses an adapter as the relay does.
func relayThrough(t *testing.T, adapter Adapter, path, body string) (got relayed) {
	t.Helper()
	route, _, _ := protocol.FindRoute(path)
	request, err := jsonedit.Parse([]byte(body))
	if err != nil {
		t.Fatal(err)
	}
	response, err := adapter.Send(t.Context(), Request{Route: route, Target: path, JSON: request})
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = response.Body.Close() }()
	if request.Edited() {
		t.Errorf("Send changed the caller's request to %s", request.Bytes())
	}
	got.status = response.StatusCode
	take := func(data []byte) {
		if document, err := jsonedit.Parse(data); err == nil {
			adapter.TakeFigures(document, &got.report)
			if document.Edited() && document.Get("choices").IsEmpty() && !document.Get("usage").IsSet() {
				return
			}
			data = document.Bytes()
		}
		got.documents = append(got.documents, string(data))
	}
	if !strings.HasPrefix(response.Header.Get("Content-Type"), sse.ContentType) {
		reply, err := ReadBody(response)
		if err != nil {
			t.Fatal(err)
		}
		take(reply)
		return got
	}
	for events := sse.NewReader(response.Body, protocol.MaxReply); ; {
		event, err := events.Next()
		if errors.Is(err, io.EOF) {
			return got
		} else if err != nil {
			t.Fatal(err)
		}
		take(event.Data)
	}
}

// documents returns the reply as it came: its body, or the data of each event.
func (e sglangExchange) documents() (documents []string) {
	for event := range strings.SplitSeq(strings.TrimSpace(e.Reply), "\n\n") {
		documents = append(documents, strings.TrimPrefix(event, "data: "))
	}
	return documents
}

func wantEqual[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		gotText, _ := json.Marshal(got)
		wantText, _ := json.Marshal(want)
		t.Errorf("%s:\n got %s\nwant %s", what, gotText, wantText)
	}
}
