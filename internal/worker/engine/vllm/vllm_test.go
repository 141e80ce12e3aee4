package vllm

import (
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/tidwall/gjson"

	"flotilla/internal/metrics"
	"flotilla/internal/protocol"
	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/worker/engine/enginetest"
)

const (
	// thought is the scripted model's reasoning. As a question, it lets n-grams predict the answer.
	thought  = "The user wants a note, so I will call the tools."
	question = `"messages":[{"role":"user","content":"` + thought + `"}]`
	streamed = `"stream":true,"stream_options":{"include_usage":true}`
)

func object(t *testing.T, members string) *jsonedit.Object {
	t.Helper()
	parsed, err := jsonedit.Parse([]byte("{" + members + "}"))
	if err != nil {
		t.Fatal(err)
	}
	return parsed
}

func last(got enginetest.Relayed, path string) (value gjson.Result) {
	for _, document := range got.Documents {
		if found := gjson.Get(document, path); found.Exists() && found.Type != gjson.Null {
			value = found
		}
	}
	return value
}

func TestTheEngineIsRecognisedWithItsRoutesAndLimit(t *testing.T) {
	onEveryCapture(t, func(t *testing.T, r *replay) {
		traits, catalog := r.adapter.Traits(), enginetest.Catalog(t, r.adapter)
		enginetest.WantEqual(t, "name", traits.Name, map[bool]string{false: "vllm", true: "vllm-rust"}[r.rust])
		enginetest.WantEqual(t, "version", traits.Version, r.version)
		enginetest.WantEqual(t, "ranks", traits.Ranks, 0)
		enginetest.WantEqual(t, "model", catalog.Models[0].ID, "scripted")
		enginetest.WantEqual(t, "limit", catalog.MaxModelLen, r.limit)
		enginetest.WantEqual(t, "health", r.adapter.Health(t.Context()), nil)
		enginetest.WantEqual(t, "default budget", traits.DefaultMaxTokens[protocol.DialectChat], map[bool]int{true: 100}[r.tuned])
		hasDialects := !r.rust || r.version != "0.32.0"
		for path, served := range map[string]bool{
			chatPath: true, completionPath: true, "/tokenize": true, "/detokenize": true, "/inference/v1/generate": true,
			"/v1/responses": hasDialects, "/v1/messages": hasDialects, "/v1/embeddings": false, "/generate": false,
		} {
			enginetest.WantEqual(t, path, slices.Contains(traits.Routes, path), served)
		}
		// The Rust frontend of 0.36 has the first only to say that it is not implemented.
		for path, served := range map[string]bool{"/v1/chat/completions/batch": !r.rust, "/v1/completions/render": hasDialects} {
			enginetest.WantEqual(t, path, slices.ContainsFunc(traits.OwnRoutes, func(route protocol.Route) bool { return route.Path == path }), served)
		}
	})
}

func TestLoadAndCacheSizeAreRead(t *testing.T) {
	onEveryCapture(t, func(t *testing.T, r *replay) {
		// The cache has 512 MiB, and a token takes 256 bytes of it.
		if size := r.adapter.Traits().KVCacheTokens; size != 512<<20/256 && (size != 0 || r.name != "0.32-rust") {
			t.Errorf("a cache of %d tokens", size)
		}
		idle, err := r.adapter.Load(t.Context())
		if err != nil || idle == nil || idle.Running+idle.Waiting != 0 || *idle.KVUsage != 0 {
			t.Fatalf("idle: %+v, %v", idle, err)
		}
		r.setGauge(runningGauge, "3")
		r.setGauge(waitingGauge, "2")
		r.setGauge(kvUsageGauge, "0.25")
		busy, err := r.adapter.Load(t.Context())
		if err != nil || busy.Running != 3 || busy.Waiting != 2 || *busy.KVUsage != 0.25 || busy.Progress == idle.Progress {
			t.Errorf("busy: %+v, %v", busy, err)
		}
	})
}

// setGauge changes a value of the recorded /metrics, until the test ends.
func (r *replay) setGauge(name, value string) {
	r.edit("GET "+r.adapter.(*adapter).loadPage, func(page string) string {
		return regexp.MustCompile(`(?m)^(`+name+`\{.*\}) \S+$`).ReplaceAllString(page, "$1 "+value)
	})
}

func TestEveryMetricThatWeReadOrImitateIsTheEnginesOwn(t *testing.T) {
	descriptions := make(chan *prometheus.Desc, 256)
	metrics.NewCollector(metrics.Buckets{}).Describe(descriptions)
	close(descriptions)
	names := []string{runningGauge, waitingGauge, kvUsageGauge, promptCounter, outputCounter, cacheConfig}
	for description := range descriptions {
		names = append(names, regexp.MustCompile(`vllm:\w+`).FindAllString(description.String(), 1)...)
	}
	if len(names) < 30 {
		t.Fatalf("only %q", names)
	}
	onEveryCapture(t, func(t *testing.T, r *replay) {
		path := "/metrics"
		if r.name == "0.32-rust" { // which has most series only once it has served
			r.send(completionPath, `{"prompt":"hi","max_tokens":2,"ignore_eos":true}`)
			path += "?served"
		}
		page, err := r.client.Fetch(t.Context(), path, nil)
		if err != nil {
			t.Fatal(err)
		}
		for _, name := range names {
			// An engine has the series of speculation only if it speculates.
			excused := strings.Contains(name, "spec_decode") && !r.speculates || r.name == "0.32-rust" && name == cacheConfig
			if !excused && !regexp.MustCompile(`(?m)^`+name+`(_bucket)?\{`).Match(page) {
				t.Errorf("%s is missing", name)
			}
		}
	})
}

func TestPromptsAreCountedAsTheEngineCountsThem(t *testing.T) {
	onEveryCapture(t, func(t *testing.T, r *replay) {
		for _, c := range []struct {
			dialect      protocol.Dialect
			path, prompt string
		}{
			{protocol.DialectCompletion, completionPath, `"prompt":"café 🙂"`},
			{protocol.DialectChat, chatPath, question},
			{protocol.DialectChat, chatPath, `"messages":[{"role":"user","content":"hi"},{"role":"assistant","content":"Sure,"}],"continue_final_message":true,"add_generation_prompt":false`},
		} {
			count, err := r.adapter.CountTokens(t.Context(), c.dialect, object(t, c.prompt))
			if want := last(r.send(c.path, `{"max_tokens":1,`+c.prompt+`}`), "usage.prompt_tokens").Int(); err != nil || int64(count) != want || want == 0 {
				t.Errorf("%s has %d tokens, and not %d: %v", c.prompt, want, count, err)
			}
		}
		text, err := r.adapter.RenderChat(t.Context(), object(t, question))
		if err != nil || text != "<|im_start|>user\n"+thought+"<|im_end|>\n<|im_start|>assistant\n" {
			t.Errorf("rendered as %q, %v", text, err)
		}
	})
}

func TestAnswersPassAndTheirFiguresAreTaken(t *testing.T) {
	onEveryCapture(t, func(t *testing.T, r *replay) {
		for _, stream := range []string{`"stream":false`, streamed} {
			got := r.send(chatPath, `{`+question+`,"temperature":0,"presence_penalty":0,"max_tokens":18,"return_token_ids":true,`+stream+`}`)
			reasoning, ids := "", 0
			for _, document := range got.Documents {
				reasoning += gjson.Get(document, "choices.0.[message,delta].0.reasoning").Str
				ids += len(gjson.Get(document, "choices.0.token_ids").Array())
			}
			enginetest.WantEqual(t, "reasoning", strings.TrimSpace(reasoning), thought)
			enginetest.WantEqual(t, "ids", ids, 18)
			enginetest.WantEqual(t, "prompt ids", last(got, "prompt_token_ids.#").Int(), last(got, "usage.prompt_tokens").Int())
			enginetest.WantEqual(t, "finish", last(got, "choices.0.finish_reason").Str, "length")
			enginetest.WantEqual(t, "[DONE]", slices.Contains(got.Documents, "[DONE]"), stream == streamed)
			enginetest.WantEqual(t, "the engine's figures are left in", last(got, "metrics").Exists(), false)

			timing, speculation := got.Figures.Timing, got.Figures.Speculation
			timed := timing.Source == metrics.SourceEngine && timing.Queue != nil && *timing.Prefill > 0 && *timing.Decode > 0
			enginetest.WantEqual(t, "timed", timed, r.name != "0.32-rust")
			if enginetest.WantEqual(t, "speculated", speculation != nil, r.speculates); speculation == nil {
				continue
			}
			accepted := 0
			for drafts, steps := range speculation.Histogram {
				accepted += drafts * steps
			}
			if accepted == 0 || speculation.Accepted != accepted || speculation.Drafted < accepted || len(speculation.StepDrafted) == 0 {
				t.Errorf("speculation: %+v", speculation)
			}
		}
	})
}

func TestRefusalsPassWithTheirStatus(t *testing.T) {
	onEveryCapture(t, func(t *testing.T, r *replay) {
		for _, c := range []struct {
			members, says string
			status        int
		}{
			{`"prompt":"hi","model":"other"`, "other", http.StatusNotFound},
			{`"prompt":"hi","temperature":-1,"stream":true`, "temperature", http.StatusBadRequest},
			{`"prompt":"` + strings.Repeat("x", r.limit+1) + `"`, "maximum context length", http.StatusBadRequest},
		} {
			got := r.send(completionPath, "{"+c.members+"}")
			if got.Status != c.status || !strings.Contains(last(got, "error.message").Str, c.says) {
				t.Errorf("%.60s: %d %.300s", c.members, got.Status, got.Documents)
			}
		}
	})
}
