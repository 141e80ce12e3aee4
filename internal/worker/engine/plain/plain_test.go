package plain

import (
	"errors"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/worker/engine"
	"flotilla/internal/worker/engine/enginetest"
	"flotilla/internal/worker/engine/sglang"
)

// plainServer lists these models and echoes what is posted to the given paths.
// All else is a 404, whatever the method.
func plainServer(t *testing.T, models string, paths ...string) (client *engine.Client, down *atomic.Bool) {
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
	return enginetest.ClientOf(t, routes), down
}

func mustDetectPlain(t *testing.T, client *engine.Client, statedLimit int) engine.Adapter {
	t.Helper()
	adapter, err := engine.Detect(t.Context(), client, statedLimit, sglang.Kind, Kind)
	if err != nil {
		t.Fatal(err)
	}
	enginetest.WantEqual(t, "engine", adapter.Traits().Name, "openai-compatible")
	return adapter
}

func TestAPlainServersLimitIsStatedOrListed(t *testing.T) {
	listed, _ := plainServer(t, `[{"id":"a","max_model_len":900},{"id":"b"},{"id":"c","max_model_len":500}]`)
	enginetest.WantEqual(t, "stated limit", enginetest.Catalog(t, mustDetectPlain(t, listed, 700)).MaxModelLen, 700)
	enginetest.WantEqual(t, "listed limit", enginetest.Catalog(t, mustDetectPlain(t, listed, 0)).MaxModelLen, 500)
	silent, _ := plainServer(t, `[{"id":"a"}]`)
	if _, err := engine.Detect(t.Context(), silent, 0, sglang.Kind, Kind); err == nil || !strings.Contains(err.Error(), "--max-model-len") {
		t.Errorf("without any limit, Detect returned %v", err)
	}
}

func TestAPlainServerHasTheRoutesThatAnswer(t *testing.T) {
	bare, _ := plainServer(t, `[{"id":"a"}]`)
	enginetest.WantEqual(t, "routes", mustDetectPlain(t, bare, 100).Traits().Routes, []string{"/v1/chat/completions", "/v1/completions"})
	rich, _ := plainServer(t, `[{"id":"a"}]`, "/v1/responses", "/v1/embeddings", "/generate")
	enginetest.WantEqual(t, "routes", mustDetectPlain(t, rich, 100).Traits().Routes,
		[]string{"/v1/chat/completions", "/v1/completions", "/v1/responses", "/v1/responses/{id}", "/v1/responses/{id}/cancel", "/v1/embeddings"})
}

func TestAPlainServerNeedsOnlyItsModelList(t *testing.T) {
	client, down := plainServer(t, `[{"id":"a","owned_by":"sglang"}]`) // as a gateway may pass it on
	adapter := mustDetectPlain(t, client, 100)
	enginetest.WantEqual(t, "health", adapter.Health(t.Context()), nil)
	if load, err := adapter.Load(t.Context()); load != nil || err != nil {
		t.Errorf("Load returned %v, %v", load, err)
	}
	if _, err := adapter.CountTokens(t.Context(), protocol.DialectChat, jsonedit.NewObject()); !errors.Is(err, engine.ErrCannotCount) {
		t.Errorf("CountTokens returned %v", err)
	}
	down.Store(true)
	enginetest.WantEqual(t, "healthy when down", adapter.Health(t.Context()) == nil, false)
}

func TestAPlainServerIsSentWhatOpenAIWouldAssume(t *testing.T) {
	client, _ := plainServer(t, `[{"id":"a"}]`, "/v1/chat/completions", "/v1/completions")
	adapter := mustDetectPlain(t, client, 100)
	for _, c := range []struct{ path, body, sent string }{
		{"/v1/chat/completions", `{"n":1}`, `{"n":1,"model":"a"}`},
		{"/v1/completions", `{"model":"b"}`, `{"model":"b","max_tokens":16}`},
		{"/v1/completions", `{ "model":"b", "max_tokens":99 }`, `{ "model":"b", "max_tokens":99 }`},
	} {
		enginetest.WantEqual(t, c.body, enginetest.Relay(t, adapter, c.path, c.body).Documents, []string{c.sent})
	}
}
