package sglang

import (
	"errors"
	"net/http"
	"slices"
	"strings"
	"testing"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/worker/engine"
	"flotilla/internal/worker/engine/enginetest"
	"flotilla/internal/worker/engine/plain"
)

func TestSGLangTellsItsTraits(t *testing.T) {
	traits := replaySGLang(t).detect().Traits()
	enginetest.WantEqual(t, "carriers", len(traits.Carriers), carryTries)
	enginetest.WantEqual(t, "Messages go through chat", traits.AsChat[protocol.DialectMessages] != nil, true)
	traits.Carriers, traits.AsChat, traits.LosesReasoning, traits.OwnUsage = nil, nil, nil, nil // functions do not compare
	enginetest.WantEqual(t, "traits", traits, engine.Traits{
		Name: "sglang", Version: "1.0.1", KVCacheTokens: 256, ContinuesChatText: true, CountsAsItStreams: true, SummarizesReasoning: true, ResumeGaps: resumeGaps,
		StreamsIDs: map[protocol.Dialect]bool{protocol.DialectCompletion: true},
		Routes: []string{
			"/v1/chat/completions", "/v1/completions", "/v1/responses", "/v1/messages", "/v1/messages/count_tokens",
			"/generate", "/tokenize", "/detokenize", "/v1/score",
		},
		TransferRemedy: transferRemedy,
		OwnRoutes:      slices.DeleteFunc(slices.Clone(ownRoutes), func(route protocol.Route) bool { return route.Path == "/encode" || route.Path == cohereEmbed }), ControlRoutes: controlRoutes,
		DefaultMaxTokens: map[protocol.Dialect]int{protocol.DialectCompletion: 16, protocol.DialectSGLangGenerate: 128},
	})
}

func TestSGLangsSettingsShapeItsTraits(t *testing.T) {
	r := replaySGLang(t)
	r.choose("server_info", "dp_size", "2", "enable_response_store", "true", "preferred_sampling_params", `{"max_new_tokens":7}`)
	traits := r.detect().Traits()
	enginetest.WantEqual(t, "ranks", traits.Ranks, 2)
	enginetest.WantEqual(t, "budget of /generate", traits.DefaultMaxTokens[protocol.DialectSGLangGenerate], 7)
	enginetest.WantEqual(t, "stores responses", slices.Contains(traits.Routes, "/v1/responses/{id}"), true)

	r.choose("model_info", "is_generation", "false")
	enginetest.WantEqual(t, "an embedding model's routes", r.detect().Traits().Routes,
		[]string{"/tokenize", "/detokenize", "/v1/embeddings", "/classify", "/v1/classify", "/v1/score", "/v1/rerank"})
}

func TestSGLangsLimitIsWhereItBeginsToRefuse(t *testing.T) {
	r := replaySGLang(t)
	limit := enginetest.Catalog(t, r.detect()).MaxModelLen
	for name, want := range map[string][2]int{"completion-longest": {limit - 1, 200}, "completion-too-long": {limit, 400}} {
		exchange := r.exchange(name)
		enginetest.WantEqual(t, name+": length and status", [2]int{jsonedit.Value(exchange.Request).Get("prompt").Len(), exchange.Status}, want)
	}
	r.choose("server_info", "page_size", "16")
	enginetest.WantEqual(t, "limit with large pages", enginetest.Catalog(t, r.detect()).MaxModelLen, 208)
}

func TestSGLangIsKnownUnderAnotherOwner(t *testing.T) {
	r := replaySGLang(t)
	r.choose("models", "data", `[{"id":"m","owned_by":"acme","max_model_len":2048}]`)
	enginetest.WantEqual(t, "limit", enginetest.Catalog(t, r.detect()).MaxModelLen, 251)
}

func TestSGLangThatCannotDescribeItselfYetIsNotTakenForAPlainServer(t *testing.T) {
	r := replaySGLang(t)
	r.answer(recording{Path: "/server_info", Status: http.StatusServiceUnavailable})
	if _, err := engine.Detect(t.Context(), r.client, 0, Kind, plain.Kind); err == nil || !strings.Contains(err.Error(), "/server_info answered 503") {
		t.Errorf("Detect returned %v", err)
	}
}

func TestSGLangsSettingsAreReadOncePerProcess(t *testing.T) {
	r := replaySGLang(t)
	adapter := r.detect()
	r.choose("server_info", "max_req_input_len", "99", "version", `"2"`)
	enginetest.WantEqual(t, "limit before the restart", enginetest.Catalog(t, adapter).MaxModelLen, 251)
	r.choose("loads", "process_start_time", "5")
	enginetest.WantEqual(t, "limit after it", enginetest.Catalog(t, adapter).MaxModelLen, 100)
	enginetest.WantEqual(t, "version after it", adapter.Traits().Version, "2")
	r.choose("loads") // as when several processes share the port
	enginetest.Catalog(t, adapter)
	enginetest.WantEqual(t, "readings", r.callsTo("/server_info"), 2)
}

func TestSGLangsCatalogFollowsWeightsAndAdapters(t *testing.T) {
	r := replaySGLang(t)
	adapter := r.detect()
	enginetest.WantEqual(t, "weights", enginetest.Catalog(t, adapter).WeightsVersion, testModel)
	r.choose("model_info", "weight_version", `"step-9"`)
	r.choose("models-lora")
	catalog := enginetest.Catalog(t, adapter)
	enginetest.WantEqual(t, "updated weights", catalog.WeightsVersion, testModel+"@step-9")
	enginetest.WantEqual(t, "adapters", catalog.Models[1:], []protocol.Model{{ID: "sql", OwnedBy: "sglang", Root: "adapters/sql", Parent: testModel}})
}

func TestSGLangsHealthIsItsReadiness(t *testing.T) {
	r := replaySGLang(t)
	adapter := r.detect()
	for status, healthy := range map[int]bool{200: true, 404: true, 503: false} {
		r.answer(recording{Path: "/ready", Status: status})
		enginetest.WantEqual(t, "healthy at "+http.StatusText(status), adapter.Health(t.Context()) == nil, healthy)
	}
}

func TestSGLangsLoad(t *testing.T) {
	r := replaySGLang(t)
	load := func() *engine.Load {
		t.Helper()
		load, err := r.detect().Load(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		return load
	}
	before := load()
	enginetest.WantEqual(t, "idle", before.EngineLoad, protocol.EngineLoad{KVUsage: new(0.0)})
	r.choose("loads", "timestamp", `"later"`)
	enginetest.WantEqual(t, "progress without work", load().Progress, before.Progress)
	r.choose("loads-later")
	enginetest.WantEqual(t, "progress after work", load().Progress > before.Progress, true)

	r.choose("loads-two-ranks")
	enginetest.WantEqual(t, "all ranks", load().EngineLoad, protocol.EngineLoad{Running: 7, Waiting: 9, KVUsage: new(0.5)})
	r.client = r.client.ForRank(1)
	enginetest.WantEqual(t, "one rank", load(), &engine.Load{EngineLoad: protocol.EngineLoad{Running: 4, Waiting: 8, KVUsage: new(0.75)}})
	r.answer(recording{Path: "/v1/loads?include=core", Status: http.StatusNotFound})
	enginetest.WantEqual(t, "without the route", load(), nil)
}

func TestSGLangCountsAsItsUsageDoes(t *testing.T) {
	r := replaySGLang(t)
	adapter := r.detect()
	for _, name := range []string{"completion-plain", "chat-timed", "chat-continued", "chat-no-generation-prompt"} {
		exchange := r.exchange(name)
		route, _, _ := protocol.FindRoute(exchange.Path)
		request, _ := jsonedit.Parse([]byte(exchange.Request))
		tokens, err := adapter.CountTokens(t.Context(), route.Dialect, request)
		if want := engine.Count(jsonedit.Value(exchange.Reply).Get("usage").Get("prompt_tokens")); err != nil || tokens != want {
			t.Errorf("%s counts %d (%v), want %d", name, tokens, err, want)
		}
	}

	ids, _ := jsonedit.Parse([]byte(`{"messages":[],"input_ids":[1,2,3]}`))
	tokens, _ := adapter.CountTokens(t.Context(), protocol.DialectChat, ids)
	enginetest.WantEqual(t, "tokens of input_ids", tokens, 3)
	image, _ := jsonedit.Parse([]byte(`{"messages":[{"role":"user","content":[{"type":"image_url"}]}]}`))
	if _, err := adapter.CountTokens(t.Context(), protocol.DialectChat, image); !errors.Is(err, engine.ErrCannotCount) {
		t.Errorf("counting an image returned %v", err)
	}
}
