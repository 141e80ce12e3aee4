package engine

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
)

func TestSGLangsRepliesPassUnchanged(t *testing.T) {
	r := replaySGLang(t)
	adapter := r.detect()
	// The first two ask for meta_info themselves.
	for _, name := range []string{"chat-timed", "chat-n2", "chat-stream", "chat-too-long", "completion-plain", "generate", "generate-stream", "embeddings"} {
		exchange := r.exchange(name)
		got := relayThrough(t, adapter, exchange.Path, exchange.Request)
		wantEqual(t, name+"'s status", got.status, exchange.Status)
		wantEqual(t, name, got.documents, exchange.documents())
	}
}

func TestSGLangsTimingIsConverted(t *testing.T) {
	r := replaySGLang(t)
	adapter := r.detect()
	for _, name := range []string{"chat-timed", "chat-one-token", "generate", "generate-stream"} {
		exchange := r.exchange(name)
		got := relayThrough(t, adapter, exchange.Path, withMembers(exchange.Request, "return_meta_info", "", "model", ""))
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
		timing, decode := got.report.Timing, 0.0
		if tokens := figure("completion_tokens"); tokens > 1 {
			decode = (tokens - 1) / figure("decode_throughput")
		}
		near("queue", timing.Queue, figure("queue_time"))
		near("prefill", timing.Prefill, figure("prefill_finished_time")-figure("forward_entry_time"))
		near("decode", timing.Decode, decode)
		wantEqual(t, name+"'s source", timing.Source, metrics.SourceEngine)
		wantEqual(t, name+" shows meta_info", strings.Contains(got.documents[0], "meta_info"), exchange.Path == "/generate")
	}
}

func TestSGLangHasNoTimingWhereItMeasuresNone(t *testing.T) {
	r := replaySGLang(t)
	adapter := r.detect()
	for _, name := range []string{"chat-n2", "chat-stream", "completion-plain"} {
		exchange := r.exchange(name)
		got := relayThrough(t, adapter, exchange.Path, withMembers(exchange.Request, "return_meta_info", ""))
		wantEqual(t, name+"'s report", got.report, metrics.Report{})
		wantEqual(t, name+" shows meta_info", strings.Contains(strings.Join(got.documents, ""), "meta_info"), false)
	}
	r.choose("generate", "meta_info", `{"e2e_latency":0.5}`) // without --enable-metrics
	wantEqual(t, "report", relayThrough(t, adapter, "/generate", `{}`).report, metrics.Report{})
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
		asked := relayThrough(t, adapter, "/v1/completions", `{"prompt":"a","return_spec_tokens_details":true}`)
		wantEqual(t, name+", asked for", asked.report.Speculation, want)
		wantEqual(t, name+", asked for", asked.documents, r.exchange(name).documents())

		unasked := relayThrough(t, adapter, "/v1/completions", `{"prompt":[1,2]}`)
		wantEqual(t, "our asking", r.lastBody().Get("return_spec_tokens_details"), jsonedit.True)
		wantEqual(t, name, unasked.report.Speculation, want)
		shown, cached := strings.Join(unasked.documents, ""), name == "speculated-stream-cached"
		if strings.Contains(shown, "spec_") || strings.Contains(shown, "sglext") != cached || strings.Contains(shown, `"device":1`) != cached {
			t.Errorf("%s shows %s", name, shown)
		}
	}
	r.choose("speculated-stream")
	wantEqual(t, "events", relayThrough(t, adapter, "/v1/completions", `{}`).documents, slices.Delete(r.exchange("speculated-stream").documents(), 1, 2))
	relayThrough(t, adapter, "/v1/completions", `{"prompt":["a","b"]}`)
	wantEqual(t, "our asking for a list of prompts", r.lastBody().Get("return_spec_tokens_details"), "")
	r.choose("speculated-generate")
	wantEqual(t, "/generate", relayThrough(t, adapter, "/generate", `{}`).report.Speculation, one)
}

func TestSGLangsTokenizerAnswersAsVLLMs(t *testing.T) {
	r := replaySGLang(t)
	adapter := r.detect()
	wantEqual(t, "/tokenize", relayThrough(t, adapter, "/tokenize", `{"prompt":"red green"}`).documents,
		[]string{`{"tokens":[445,4077],"count":2,"max_model_len":8192,"token_strs":null}`})
	wantEqual(t, "/detokenize", relayThrough(t, adapter, "/detokenize", `{"tokens":[50256,445,4077]}`).documents, []string{`{"prompt":"<|endoftext|>red green"}`})
	continued := withMembers(r.exchange("tokenize-continued").Request, "add_generation_prompt", "false")
	wantEqual(t, "status of a continued message", relayThrough(t, adapter, "/tokenize", continued).status, http.StatusOK)
}

func TestSGLangIsNotSentANullBudget(t *testing.T) {
	r := replaySGLang(t)
	r.choose("completion-plain")
	relayThrough(t, r.detect(), "/v1/completions", `{"model":"m","max_tokens":null}`)
	wantEqual(t, "body", r.lastBody(), `{"model":"m"}`)
}

func TestSGLangsGenerateIsToldItsRankInTheBody(t *testing.T) {
	r := replaySGLang(t)
	r.choose("generate")
	r.client = r.client.ForRank(1)
	relayThrough(t, r.detect(), "/generate", `{"text":"a"}`)
	wantEqual(t, "body", r.lastBody(), `{"text":"a","routed_dp_rank":1}`)
}

func TestSGLangIsToldWhichLoRAAdapterToApply(t *testing.T) {
	r := replaySGLang(t)
	r.choose("models-lora")
	adapter := r.detect()
	for _, name := range []string{"lora", "lora-stream"} {
		r.choose(name)
		got := relayThrough(t, adapter, "/v1/completions", `{"model":"sql"}`)
		wantEqual(t, "model sent", r.lastBody().Get("model").Text(), sglangTestModel+":sql")
		want := sglangExchange{Reply: strings.ReplaceAll(r.exchange(name).Reply, sglangTestModel+":", "")}
		wantEqual(t, name, got.documents, want.documents())
	}
	r.choose("generate")
	relayThrough(t, adapter, "/generate", `{"text":"a","model":"sql"}`)
	wantEqual(t, "/generate", r.lastBody(), `{"text":"a","lora_path":"sql"}`)
	wantEqual(t, "/v1/responses", relayThrough(t, adapter, "/v1/responses", `{"model":"sql"}`).status, http.StatusBadRequest)
}

func TestSGLangKeepsItsNameWhenItTakesThatOfNewWeights(t *testing.T) {
	for _, name := range []string{"small", "small:135m"} {
		r := replaySGLang(t)
		r.choose("server_info", "served_model_name", `"`+name+`"`)
		r.choose("model_info", "model_path", `"/step-7"`)
		r.choose("models", "data", `[{"id":"/step-7","root":"/step-7"},{"id":"sql","parent":"/step-7"}]`)
		adapter := r.detect()
		wantEqual(t, "models", catalogNow(t, adapter).Models, []protocol.Model{{ID: name, Root: "/step-7"}, {ID: "sql", Parent: name}})

		r.choose("completion-plain")
		relayThrough(t, adapter, "/v1/completions", `{"model":"sql"}`)
		wantEqual(t, "an adapter as it is sent", r.lastBody().Get("model").Text(), "/step-7:sql")
		relayThrough(t, adapter, "/v1/completions", `{"model":"`+name+`"}`)
		wantEqual(t, name+" is sent as it is", r.lastBody().Get("model").Text() == name, name == "small")

		r.answer(sglangExchange{Path: "/v1/responses", Status: 200, ContentType: "text/event-stream", Reply: `data: {"response":{"model":"/step-7"}}` + "\n\n"})
		wantEqual(t, "events", relayThrough(t, adapter, "/v1/responses", `{}`).documents, []string{`{"response":{"model":"` + name + `"}}`})
		wantEqual(t, "a response's model as it is sent", r.lastBody().Get("model").Text(), "/step-7")
	}
}

func TestSGLangsFlatFailureKeepsItsMessage(t *testing.T) {
	r := replaySGLang(t)
	adapter := r.detect()
	r.choose("queue-full")
	got := relayThrough(t, adapter, "/v1/completions", `{}`)
	wantEqual(t, "status", got.status, http.StatusServiceUnavailable)
	wantEqual(t, "body", got.documents, []string{`{"error":{"message":"The request queue is full.","type":"SERVICE_UNAVAILABLE","param":null,"code":503}}`})
}
