package engine

import (
	"errors"
	"net/http"
	"slices"
	"strings"
	"testing"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/jsonedit"
)

func TestSGLangTellsItsTraits(t *testing.T) {
	wantEqual(t, "traits", replaySGLang(t).detect().Traits(), Traits{
		Name: "sglang", Version: "1.0.1", KVCacheTokens: 256, ContinuesChatText: true,
		StreamsIDs: map[protocol.Dialect]bool{protocol.DialectCompletion: true}, ContinuesFromIDs: map[protocol.Dialect]bool{protocol.DialectCompletion: true},
		Routes: []string{
			"/v1/chat/completions", "/v1/completions", "/v1/responses", "/v1/messages", "/v1/messages/count_tokens",
			"/generate", "/tokenize", "/detokenize", "/v1/score",
		},
		DefaultMaxTokens: map[protocol.Dialect]int{protocol.DialectCompletion: 16, protocol.DialectSGLangGenerate: 128},
	})
}

func TestSGLangsSettingsShapeItsTraits(t *testing.T) {
	r := replaySGLang(t)
	r.choose("server_info", "dp_size", "2", "enable_response_store", "true", "preferred_sampling_params", `{"max_new_tokens":7}`)
	traits := r.detect().Traits()
	wantEqual(t, "ranks", traits.Ranks, 2)
	wantEqual(t, "budget of /generate", traits.DefaultMaxTokens[protocol.DialectSGLangGenerate], 7)
	wantEqual(t, "stores responses", slices.Contains(traits.Routes, "/v1/responses/{id}"), true)

	r.choose("model_info", "is_generation", "false")
	wantEqual(t, "an embedding model's routes", r.detect().Traits().Routes,
		[]string{"/tokenize", "/detokenize", "/v1/embeddings", "/classify", "/v1/classify", "/v1/score", "/v1/rerank"})
}

func TestSGLangsLimitIsWhereItBeginsToRefuse(t *testing.T) {
	r := replaySGLang(t)
	limit := catalogNow(t, r.detect()).MaxModelLen
	for name, want := range map[string][2]int{"completion-longest": {limit - 1, 200}, "completion-too-long": {limit, 400}} {
		exchange := r.exchange(name)
		wantEqual(t, name+": length and status", [2]int{jsonedit.Value(exchange.Request).Get("prompt").Len(), exchange.Status}, want)
	}
	r.choose("server_info", "page_size", "16")
	wantEqual(t, "limit with large pages", catalogNow(t, r.detect()).MaxModelLen, 208)
}

func TestSGLangIsKnownUnderAnotherOwner(t *testing.T) {
	r := replaySGLang(t)
	r.choose("models", "data", `[{"id":"m","owned_by":"acme","max_model_len":2048}]`)
	wantEqual(t, "limit", catalogNow(t, r.detect()).MaxModelLen, 251)
}

func TestSGLangThatCannotDescribeItselfYetIsNotTakenForAPlainServer(t *testing.T) {
	r := replaySGLang(t)
	r.answer(sglangExchange{Path: "/server_info", Status: http.StatusServiceUnavailable})
	if _, err := Detect(t.Context(), r.client, 0); err == nil || !strings.Contains(err.Error(), "/server_info answered 503") {
		t.Errorf("Detect returned %v", err)
	}
}

func TestSGLangsSettingsAreReadOncePerProcess(t *testing.T) {
	r := replaySGLang(t)
	adapter := r.detect()
	r.choose("server_info", "max_req_input_len", "99", "version", `"2"`)
	wantEqual(t, "limit before the restart", catalogNow(t, adapter).MaxModelLen, 251)
	r.choose("loads", "process_start_time", "5")
	wantEqual(t, "limit after it", catalogNow(t, adapter).MaxModelLen, 100)
	wantEqual(t, "version after it", adapter.Traits().Version, "2")
	r.choose("loads") // as when several processes share the port
	catalogNow(t, adapter)
	wantEqual(t, "readings", r.callsTo("/server_info"), 2)
}

func TestSGLangsCatalogFollowsWeightsAndAdapters(t *testing.T) {
	r := replaySGLang(t)
	adapter := r.detect()
	wantEqual(t, "weights", catalogNow(t, adapter).WeightsVersion, sglangTestModel)
	r.choose("model_info", "weight_version", `"step-9"`)
	r.choose("models-lora")
	catalog := catalogNow(t, adapter)
	wantEqual(t, "updated weights", catalog.WeightsVersion, sglangTestModel+"@step-9")
	wantEqual(t, "adapters", catalog.Models[1:], []protocol.Model{{ID: "sql", OwnedBy: "sglang", Root: "adapters/sql", Parent: sglangTestModel}})
}

func TestSGLangsHealthIsItsReadiness(t *testing.T) {
	r := replaySGLang(t)
	adapter := r.detect()
	for status, healthy := range map[int]bool{200: true, 404: true, 503: false} {
		r.answer(sglangExchange{Path: "/ready", Status: status})
		wantEqual(t, "healthy at "+http.StatusText(status), adapter.Health(t.Context()) == nil, healthy)
	}
}

func TestSGLangsLoad(t *testing.T) {
	r := replaySGLang(t)
	load := func() *Load {
		t.Helper()
		load, err := r.detect().Load(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		return load
	}
	before := load()
	wantEqual(t, "idle", before.EngineLoad, protocol.EngineLoad{KVUsage: new(0.0)})
	r.choose("loads", "timestamp", `"later"`)
	wantEqual(t, "progress without work", load().Progress, before.Progress)
	r.choose("loads-later")
	wantEqual(t, "progress after work", load().Progress > before.Progress, true)

	r.choose("loads-two-ranks")
	wantEqual(t, "all ranks", load().EngineLoad, protocol.EngineLoad{Running: 7, Waiting: 9, KVUsage: new(0.5)})
	r.client = r.client.ForRank(1)
	wantEqual(t, "one rank", load(), &Load{EngineLoad: protocol.EngineLoad{Running: 4, Waiting: 8, KVUsage: new(0.75)}})
	r.answer(sglangExchange{Path: "/v1/loads?include=core", Status: http.StatusNotFound})
	wantEqual(t, "without the route", load(), nil)
}

func TestSGLangCountsAsItsUsageDoes(t *testing.T) {
	r := replaySGLang(t)
	adapter := r.detect()
	for _, name := range []string{"completion-plain", "chat-timed", "chat-continued", "chat-no-generation-prompt"} {
		exchange := r.exchange(name)
		route, _, _ := protocol.FindRoute(exchange.Path)
		request, _ := jsonedit.Parse([]byte(exchange.Request))
		tokens, err := adapter.CountTokens(t.Context(), route.Dialect, request)
		if want := count(jsonedit.Value(exchange.Reply).Get("usage").Get("prompt_tokens")); err != nil || tokens != want {
			t.Errorf("%s counts %d (%v), want %d", name, tokens, err, want)
		}
	}

	ids, _ := jsonedit.Parse([]byte(`{"messages":[],"input_ids":[1,2,3]}`))
	tokens, _ := adapter.CountTokens(t.Context(), protocol.DialectChat, ids)
	wantEqual(t, "tokens of input_ids", tokens, 3)
	image, _ := jsonedit.Parse([]byte(`{"messages":[{"role":"user","content":[{"type":"image_url"}]}]}`))
	if _, err := adapter.CountTokens(t.Context(), protocol.DialectChat, image); !errors.Is(err, ErrCannotCount) {
		t.Errorf("counting an image returned %v", err)
	}
}
