package sglang

import (
	"math"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"flotilla/internal/metrics"
	"flotilla/internal/protocol"
	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/worker/engine"
	"flotilla/internal/worker/engine/enginetest"
)

func TestSGLangsRepliesPassUnchanged(t *testing.T) {
	r := replaySGLang(t)
	adapter := r.detect()
	// The first two ask for meta_info themselves.
	for _, name := range []string{"chat-timed", "chat-n2", "chat-stream", "chat-too-long", "completion-plain", "generate", "generate-stream", "embeddings"} {
		exchange := r.exchange(name)
		got := enginetest.Relay(t, adapter, exchange.Path, exchange.Request)
		enginetest.WantEqual(t, name+"'s status", got.Status, exchange.Status)
		enginetest.WantEqual(t, name, got.Documents, exchange.documents())
	}
}

func TestSGLangsTimingIsConverted(t *testing.T) {
	r := replaySGLang(t)
	adapter := r.detect()
	for _, name := range []string{"chat-timed", "chat-one-token", "generate", "generate-stream"} {
		exchange := r.exchange(name)
		got := enginetest.Relay(t, adapter, exchange.Path, withMembers(exchange.Request, "return_meta_info", "", "model", ""))
		var meta jsonedit.Value
		for _, document := range exchange.documents() {
			for _, holder := range []jsonedit.Value{jsonedit.Value(document), jsonedit.Value(document).Get("choices").First()} {
				if found := holder.Get("meta_info"); found.IsSet() {
					meta = found
				}
			}
		}
		figure := func(name string) float64 { number, _ := meta.Get(name).Float(); return number }
		near := func(phase string, got *time.Duration, seconds float64) {
			if got == nil || math.Abs(got.Seconds()-seconds) > 1e-6 {
				t.Errorf("%s: %s is %v, want %v s", name, phase, got, seconds)
			}
		}
		timing, decode := got.Figures.Timing, 0.0
		if tokens := figure("completion_tokens"); tokens > 1 {
			decode = (tokens - 1) / figure("decode_throughput")
		}
		near("queue", timing.Queue, figure("queue_time"))
		near("prefill", timing.Prefill, figure("prefill_finished_time")-figure("forward_entry_time"))
		near("decode", timing.Decode, decode)
		enginetest.WantEqual(t, name+"'s source", timing.Source, metrics.SourceEngine)
		enginetest.WantEqual(t, name+" shows meta_info", strings.Contains(got.Documents[0], "meta_info"), exchange.Path == "/generate")
	}
}

func TestSGLangHasNoTimingWhereItMeasuresNone(t *testing.T) {
	r := replaySGLang(t)
	adapter := r.detect()
	for _, name := range []string{"chat-n2", "chat-stream", "completion-plain"} {
		exchange := r.exchange(name)
		got := enginetest.Relay(t, adapter, exchange.Path, withMembers(exchange.Request, "return_meta_info", ""))
		enginetest.WantEqual(t, name+"'s report", got.Figures, engine.Figures{})
		enginetest.WantEqual(t, name+" shows meta_info", strings.Contains(strings.Join(got.Documents, ""), "meta_info"), false)
	}
	r.choose("generate", "meta_info", `{"e2e_latency":0.5}`) // without --enable-metrics
	enginetest.WantEqual(t, "report", enginetest.Relay(t, adapter, "/generate", `{}`).Figures, engine.Figures{})
}

func TestSGLangsSpeculationIsConverted(t *testing.T) {
	r := replaySGLang(t)
	r.choose("server_info", "speculative_algorithm", `"NGRAM"`)
	adapter := r.detect()
	one := &metrics.Speculation{Drafted: 12, Accepted: 3, Histogram: []int{2, 1, 1, 0}}
	for name, want := range map[string]*metrics.Speculation{
		"speculated": one, "speculated-stream": one, "speculated-stream-cached": one,
		"speculated-n2": {Drafted: 21, Accepted: 9, Histogram: []int{3, 1, 1, 2}},
	} {
		r.choose(name)
		asked := enginetest.Relay(t, adapter, "/v1/completions", `{"prompt":"a","return_spec_tokens_details":true}`)
		enginetest.WantEqual(t, name+", asked for", asked.Figures.Speculation, want)
		enginetest.WantEqual(t, name+", asked for", asked.Documents, r.exchange(name).documents())

		unasked := enginetest.Relay(t, adapter, "/v1/completions", `{"prompt":[1,2]}`)
		enginetest.WantEqual(t, "our asking", r.lastBody().Get("return_spec_tokens_details"), jsonedit.True)
		enginetest.WantEqual(t, name, unasked.Figures.Speculation, want)
		shown, cached := strings.Join(unasked.Documents, ""), name == "speculated-stream-cached"
		if strings.Contains(shown, "spec_") || strings.Contains(shown, "sglext") != cached || strings.Contains(shown, `"device":1`) != cached {
			t.Errorf("%s shows %s", name, shown)
		}
	}
	r.choose("speculated-stream")
	enginetest.WantEqual(t, "events", enginetest.Relay(t, adapter, "/v1/completions", `{}`).Documents, slices.Delete(r.exchange("speculated-stream").documents(), 1, 2))
	enginetest.Relay(t, adapter, "/v1/completions", `{"prompt":["a","b"]}`)
	enginetest.WantEqual(t, "our asking for a list of prompts", r.lastBody().Get("return_spec_tokens_details"), "")
	r.choose("speculated-generate")
	enginetest.WantEqual(t, "/generate", enginetest.Relay(t, adapter, "/generate", `{}`).Figures.Speculation, one)
}

func TestSGLangsTokenizerAnswersAsVLLMs(t *testing.T) {
	r := replaySGLang(t)
	adapter := r.detect()
	enginetest.WantEqual(t, "/tokenize", enginetest.Relay(t, adapter, "/tokenize", `{"prompt":"red green"}`).Documents,
		[]string{`{"tokens":[445,4077],"count":2,"max_model_len":8192,"token_strs":null}`})
	enginetest.WantEqual(t, "/detokenize", enginetest.Relay(t, adapter, "/detokenize", `{"tokens":[50256,445,4077]}`).Documents, []string{`{"prompt":"<|endoftext|>red green"}`})
	continued := withMembers(r.exchange("tokenize-continued").Request, "add_generation_prompt", "false")
	enginetest.WantEqual(t, "status of a continued message", enginetest.Relay(t, adapter, "/tokenize", continued).Status, http.StatusOK)
}

func TestSGLangIsNotSentANullBudget(t *testing.T) {
	r := replaySGLang(t)
	r.choose("completion-plain")
	enginetest.Relay(t, r.detect(), "/v1/completions", `{"model":"m","max_tokens":null}`)
	enginetest.WantEqual(t, "body", r.lastBody(), `{"model":"m"}`)
}

func TestSGLangsGenerateIsToldItsRankInTheBody(t *testing.T) {
	r := replaySGLang(t)
	r.choose("generate")
	r.client = r.client.ForRank(1)
	enginetest.Relay(t, r.detect(), "/generate", `{"text":"a"}`)
	enginetest.WantEqual(t, "body", r.lastBody(), `{"text":"a","routed_dp_rank":1}`)
}

func TestSGLangIsToldWhichLoRAAdapterToApply(t *testing.T) {
	r := replaySGLang(t)
	r.choose("models-lora")
	adapter := r.detect()
	for _, name := range []string{"lora", "lora-stream"} {
		r.choose(name)
		got := enginetest.Relay(t, adapter, "/v1/completions", `{"model":"sql"}`)
		enginetest.WantEqual(t, "model sent", r.lastBody().Get("model").Text(), testModel+":sql")
		want := recording{Reply: strings.ReplaceAll(r.exchange(name).Reply, testModel+":", "")}
		enginetest.WantEqual(t, name, got.Documents, want.documents())
	}
	r.choose("generate")
	enginetest.Relay(t, adapter, "/generate", `{"text":"a","model":"sql"}`)
	enginetest.WantEqual(t, "/generate", r.lastBody(), `{"text":"a","lora_path":"sql"}`)
	enginetest.WantEqual(t, "/v1/responses", enginetest.Relay(t, adapter, "/v1/responses", `{"model":"sql"}`).Status, http.StatusBadRequest)
}

func TestSGLangKeepsItsNameWhenItTakesThatOfNewWeights(t *testing.T) {
	for _, name := range []string{"small", "small:135m"} {
		r := replaySGLang(t)
		r.choose("server_info", "served_model_name", `"`+name+`"`)
		r.choose("model_info", "model_path", `"/step-7"`)
		r.choose("models", "data", `[{"id":"/step-7","root":"/step-7"},{"id":"sql","parent":"/step-7"}]`)
		adapter := r.detect()
		enginetest.WantEqual(t, "models", enginetest.Catalog(t, adapter).Models, []protocol.Model{{ID: name, Root: "/step-7"}, {ID: "sql", Parent: name}})

		r.choose("completion-plain")
		enginetest.Relay(t, adapter, "/v1/completions", `{"model":"sql"}`)
		enginetest.WantEqual(t, "an adapter as it is sent", r.lastBody().Get("model").Text(), "/step-7:sql")
		enginetest.Relay(t, adapter, "/v1/completions", `{"model":"`+name+`"}`)
		enginetest.WantEqual(t, name+" is sent as it is", r.lastBody().Get("model").Text() == name, name == "small")

		r.answer(recording{Path: "/v1/responses", Status: 200, ContentType: "text/event-stream", Reply: `data: {"response":{"model":"/step-7"}}` + "\n\n"})
		enginetest.WantEqual(t, "events", enginetest.Relay(t, adapter, "/v1/responses", `{}`).Documents, []string{`{"response":{"model":"` + name + `"}}`})
		enginetest.WantEqual(t, "a response's model as it is sent", r.lastBody().Get("model").Text(), "/step-7")
	}
}

func TestSGLangsFlatFailureKeepsItsMessage(t *testing.T) {
	r := replaySGLang(t)
	adapter := r.detect()
	r.choose("queue-full")
	got := enginetest.Relay(t, adapter, "/v1/completions", `{}`)
	enginetest.WantEqual(t, "status", got.Status, http.StatusServiceUnavailable)
	enginetest.WantEqual(t, "body", got.Documents, []string{`{"error":{"message":"The request queue is full.","type":"SERVICE_UNAVAILABLE","param":null,"code":503}}`})
}
