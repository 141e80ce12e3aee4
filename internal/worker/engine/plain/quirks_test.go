package plain

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/worker/engine"
	"flotilla/internal/worker/engine/enginetest"
)

// The servers here are stand-ins, written from the source or documents of those that they name.

func standIn(routes map[string]http.HandlerFunc, other http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		switch handler := routes[r.URL.Path]; {
		case handler != nil:
			handler(w, r)
		case r.URL.Path == "/v1/models":
			_, _ = io.WriteString(w, `{"data":[{"id":"a","owned_by":"acme"}]}`)
		default:
			other(w, r)
		}
	}
}

func says(status int, contentType, body string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", contentType)
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body)
	}
}

func TestTensorRTsHealthCountsOverItsModelList(t *testing.T) {
	var status atomic.Int32
	status.Store(http.StatusOK)
	client := enginetest.ClientOf(t, standIn(map[string]http.HandlerFunc{
		"/health": func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(int(status.Load())) },
	}, http.NotFound))
	adapter := mustDetectPlain(t, client, 100)
	enginetest.WantEqual(t, "health", adapter.Health(t.Context()), nil)
	status.Store(http.StatusServiceUnavailable)
	enginetest.WantEqual(t, "healthy without its executor", adapter.Health(t.Context()) == nil, false)
	enginetest.WantEqual(t, "healthy when found so", mustDetectPlain(t, client, 100).Health(t.Context()) == nil, false)
}

func TestLMStudios200IsNoRoute(t *testing.T) {
	unexpected := says(http.StatusOK, "application/json", `{"error":"Unexpected endpoint or method. Returning 200 anyway"}`)
	routed := standIn(map[string]http.HandlerFunc{"/v1/embeddings": says(http.StatusBadRequest, "application/json", `{"error":"'input' field is required"}`)}, unexpected)
	for name, server := range map[string]http.HandlerFunc{
		"routing first": routed,
		"parsing first": func(w http.ResponseWriter, r *http.Request) {
			if body, _ := io.ReadAll(r.Body); string(body) == "{" {
				w.WriteHeader(http.StatusBadRequest)
			} else {
				routed(w, r)
			}
		},
	} {
		adapter := mustDetectPlain(t, enginetest.ClientOf(t, server), 100)
		enginetest.WantEqual(t, name, adapter.Traits().Routes, []string{"/v1/chat/completions", "/v1/completions", "/v1/embeddings"})
		_, err := engine.Ask(t.Context(), adapter, engine.Request{Route: protocol.Route{Method: http.MethodPost}, Target: "/v1/audio/speech"})
		enginetest.WantEqual(t, "an allowed route is served", err == nil, false)
	}
}

func TestTGIsStatusesAreOpenAIs(t *testing.T) {
	const tooLong = "Input validation error: `inputs` tokens + `max_new_tokens` must be <= 100. Given: 90 `inputs` tokens and 20 `max_new_tokens`"
	for _, c := range []struct {
		message      string
		status, want int
	}{
		{tooLong, 422, 400},
		{"Input validation error: `inputs` must have less than 100 tokens. Given: 120", 422, 400},
		{"Input validation error: `temperature` must be strictly positive", 422, 422},
		{"Request failed during generation: Server error: CUDA out of memory", 424, 500},
	} {
		message := string(jsonedit.String(c.message))
		adapter := mustDetectPlain(t, enginetest.ClientOf(t, standIn(map[string]http.HandlerFunc{
			"/v1/completions":      says(c.status, "application/json", `{"error":`+message+`,"error_type":"any"}`),
			"/v1/chat/completions": says(200, "text/event-stream", `data: {"error":{"message":`+message+`,"http_status_code":422}}`+"\n\n"),
		}, http.NotFound)), 100)
		whole := enginetest.Relay(t, adapter, "/v1/completions", `{}`)
		enginetest.WantEqual(t, c.message, whole.Status, c.want)
		enginetest.WantEqual(t, "is about the length", strings.Contains(whole.Documents[0], "context length"), c.want == 400)
		event := jsonedit.Value(enginetest.Relay(t, adapter, "/v1/chat/completions", `{}`).Documents[0])
		enginetest.WantEqual(t, c.message+", in a stream", event.Get("error").Get("code"), jsonedit.Int(c.want))
	}
}

func TestMLXsCachedRepositoriesAreNotTakenForItsModels(t *testing.T) {
	client, _ := plainServer(t, `[{"id":"org/cached","object":"model"},{"id":"org/loaded","object":"model"}]`, "/v1/chat/completions")
	for _, chosen := range [][]string{nil, {"org/misspelt"}} {
		if _, err := engine.Detect(t.Context(), client.ForModels(chosen), 100, Kind); err == nil || !strings.Contains(err.Error(), "--model") {
			t.Errorf("with %q, Detect returned %v", chosen, err)
		}
	}
	adapter := mustDetectPlain(t, client.ForModels([]string{"org/loaded"}), 100)
	enginetest.WantEqual(t, "models", len(enginetest.Catalog(t, adapter).Models), 1)
	enginetest.WantEqual(t, "sent", enginetest.Relay(t, adapter, "/v1/chat/completions", `{}`).Documents, []string{`{"model":"org/loaded"}`})
}

func TestKeysShareNoCacheOnAServerThatIgnoresSalts(t *testing.T) {
	for _, reads := range []bool{true, false} {
		adapter := mustDetectPlain(t, enginetest.ClientOf(t, standIn(map[string]http.HandlerFunc{
			"/v1/chat/completions": func(w http.ResponseWriter, r *http.Request) {
				body, _ := io.ReadAll(r.Body)
				if reads && jsonedit.Value(body).Get("cache_salt").IsArray() {
					w.WriteHeader(http.StatusBadRequest)
					body = []byte(`{"error":{"message":"cache_salt should be a string"}}`)
				}
				_, _ = w.Write(body)
			},
		}, http.NotFound)), 100)
		route, _, _ := protocol.FindRoute("/v1/chat/completions")
		request := engine.Request{Route: route, Target: route.Path, JSON: jsonedit.NewObject(), CacheSalt: "alice"}
		sent, err := engine.Ask(t.Context(), adapter, request)
		enginetest.WantEqual(t, "what a lone key sends", fmt.Sprint(sent, err), `{"model":"a"}<nil>`)
		request.OtherSalts = true
		sent, err = engine.Ask(t.Context(), adapter, request)
		enginetest.WantEqual(t, "one of several is refused", engine.IsRefusal(err), !reads)
		enginetest.WantEqual(t, "its salt is sent", sent.Get("cache_salt").Text() == "alice", reads)
	}
}
