package engine

import (
	"errors"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/jsonedit"
)

// plainServer lists these models and echoes what is posted to the given paths.
// All else is a 404, whatever the method.
func plainServer(t *testing.T, models string, paths ...string) (client *Client, down *atomic.Bool) {
	down = new(atomic.Bool)
	routes := http.NewServeMux()
	routes.HandleFunc("/", http.NotFound)
	routes.HandleFunc("GET /v1/models", func(w http.ResponseWriter, _ *http.Request) {
		if down.Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
		_, _ = io.WriteString(w, `{"data":`+models+`}`)
	})
	for _, path := range paths {
		routes.HandleFunc("POST "+path, func(w http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			if _, err := jsonedit.Parse(body); err != nil {
				w.WriteHeader(http.StatusBadRequest)
			}
			_, _ = w.Write(body)
		})
	}
	return clientOfHandler(t, routes), down
}

func mustDetectPlain(t *testing.T, client *Client, statedLimit int) Adapter {
	t.Helper()
	adapter, err := Detect(t.Context(), client, statedLimit)
	if err != nil {
		t.Fatal(err)
	}
	wantEqual(t, "engine", adapter.Traits().Name, "openai-compatible")
	return adapter
}

func TestAPlainServersLimitIsStatedOrListed(t *testing.T) {
	listed, _ := plainServer(t, `[{"id":"a","max_model_len":900},{"id":"b"},{"id":"c","max_model_len":500}]`)
	wantEqual(t, "stated limit", catalogNow(t, mustDetectPlain(t, listed, 700)).MaxModelLen, 700)
	wantEqual(t, "listed limit", catalogNow(t, mustDetectPlain(t, listed, 0)).MaxModelLen, 500)
	silent, _ := plainServer(t, `[{"id":"a"}]`)
	if _, err := Detect(t.Context(), silent, 0); err == nil || !strings.Contains(err.Error(), "--max-model-len") {
		t.Errorf("without any limit, Detect returned %v", err)
	}
}

func TestAPlainServerHasTheRoutesThatAnswer(t *testing.T) {
	bare, _ := plainServer(t, `[{"id":"a"}]`)
	wantEqual(t, "routes", mustDetectPlain(t, bare, 100).Traits().Routes, []string{"/v1/chat/completions", "/v1/completions"})
	rich, _ := plainServer(t, `[{"id":"a"}]`, "/v1/responses", "/v1/embeddings", "/generate")
	wantEqual(t, "routes", mustDetectPlain(t, rich, 100).Traits().Routes,
		[]string{"/v1/chat/completions", "/v1/completions", "/v1/responses", "/v1/responses/{id}", "/v1/responses/{id}/cancel", "/v1/embeddings"})
}

func TestAPlainServerNeedsOnlyItsModelList(t *testing.T) {
	client, down := plainServer(t, `[{"id":"a","owned_by":"sglang"}]`) // as a gateway may pass it on
	adapter := mustDetectPlain(t, client, 100)
	wantEqual(t, "health", adapter.Health(t.Context()), nil)
	if load, err := adapter.Load(t.Context()); load != nil || err != nil {
		t.Errorf("Load returned %v, %v", load, err)
	}
	if _, err := adapter.CountTokens(t.Context(), protocol.DialectChat, jsonedit.NewObject()); !errors.Is(err, ErrCannotCount) {
		t.Errorf("CountTokens returned %v", err)
	}
	down.Store(true)
	wantEqual(t, "healthy when down", adapter.Health(t.Context()) == nil, false)
}

func TestAPlainServerIsSentWhatOpenAIWouldAssume(t *testing.T) {
	client, _ := plainServer(t, `[{"id":"a"}]`, "/v1/chat/completions", "/v1/completions")
	adapter := mustDetectPlain(t, client, 100)
	for _, c := range []struct{ path, body, sent string }{
		{"/v1/chat/completions", `{"n":1}`, `{"n":1,"model":"a"}`},
		{"/v1/completions", `{"model":"b"}`, `{"model":"b","max_tokens":16}`},
		{"/v1/completions", `{ "model":"b", "max_tokens":99 }`, `{ "model":"b", "max_tokens":99 }`},
	} {
		wantEqual(t, c.body, relayThrough(t, adapter, c.path, c.body).documents, []string{c.sent})
	}
}
