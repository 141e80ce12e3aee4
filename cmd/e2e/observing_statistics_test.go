package e2e

import (
	"fmt"
	"math"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"flotilla/worker/sim"
)

// metricsSwitches are the router's flags for each choice of statistics.
var metricsSwitches = []struct {
	flags       []string
	timing      bool
	speculation string
}{
	{nil, true, "summary"},
	{[]string{"--per-request-spec-decode-metrics", "detailed"}, true, "detailed"},
	{[]string{"--per-request-spec-decode-metrics", "none"}, true, "none"},
	{[]string{"--no-enable-per-request-metrics"}, false, "summary"},
	{[]string{"--no-enable-per-request-metrics", "--per-request-spec-decode-metrics", "none"}, false, "none"},
}

var timingFields = []string{"time_to_first_token_ms", "generation_time_ms", "queue_time_ms", "mean_itl_ms", "tokens_per_second"}

// noDrafts is the speculation of a router that would show it, over an engine that has none.
const noDrafts = "no drafts"

func showsDrafts(speculation string) bool { return speculation != "none" && speculation != noDrafts }

// checkMetrics checks a reply of several tokens from an engine that reports all that it has.
func checkMetrics(t *testing.T, got reply, timing bool, speculation string) {
	t.Helper()
	shown := timing || speculation != "none"
	if count := strings.Count(got.body, `"metrics"`); count > 1 || (count == 1) != shown || got.get("metrics").Exists() != shown {
		t.Fatalf("timing %v, speculation %s: metrics is misplaced in\n%s", timing, speculation, got.body)
	}
	m := got.get("metrics")
	for _, field := range append(timingFields, "request.first_scheduled_time", "request.time_in_queue") {
		expect(t, field+" is a number", m.Get(field).Type == gjson.Number, timing)
	}
	expect(t, "speculation is shown", m.Get("speculative_decoding.num_spec_steps").Type == gjson.Number, showsDrafts(speculation))
	expect(t, "steps are shown", m.Get("speculative_decoding.per_step_accepted").Exists(), speculation == "detailed")
	if shown {
		expect(t, "routing", m.Get("routing.[workers,attempts,timing_source,complete]").Raw, fmt.Sprintf(`[[%q],1,"engine",true]`, got.worker()))
	}
	if !timing {
		return
	}
	times := m.Get("request.[arrival_time,first_scheduled_time,first_token_time,last_token_time]").Array()
	for i := 1; i < len(times); i++ {
		if times[i].Num < times[i-1].Num {
			t.Errorf("the times are out of order: %s", m.Get("request").Raw)
		}
	}
	tokens := got.get("usage.completion_tokens").Num
	expect(t, "num_generation_tokens", m.Get("request.num_generation_tokens").Num, tokens)
	if decode := m.Get("generation_time_ms").Num; math.Abs(m.Get("mean_itl_ms").Num*(tokens-1)-decode) > 1e-6 {
		t.Errorf("mean_itl_ms does not follow from %v tokens: %s", tokens, m.Raw)
	}
}

// speculationCounters pairs the fields of a reply with the counters of an engine.
var speculationCounters = map[string]string{
	"num_spec_steps":            "vllm:spec_decode_num_drafts_total",
	"num_draft_tokens":          "vllm:spec_decode_num_draft_tokens_total",
	"num_accepted_draft_tokens": "vllm:spec_decode_num_accepted_tokens_total",
}

// checkSpeculationAddsUp compares replies with the rise of the engine's counters.
func checkSpeculationAddsUp(t *testing.T, engineURL string, before page, replies []reply) {
	t.Helper()
	for field, counter := range speculationCounters {
		var sum float64
		for _, got := range replies {
			sum += got.get("metrics.speculative_decoding." + field).Num
		}
		if t.Logf("%s: %v over %d replies", field, sum, len(replies)); sum == 0 {
			t.Errorf("no reply has %s", field)
		}
		await(t, func() error {
			return differs("the rise of "+counter, scrape(t, engineURL).sum(counter)-before.sum(counter), sum)
		})
	}
}

func TestTimingAndSpeculationSwitchIndependently(t *testing.T) {
	t.Parallel()
	e := startEngine(t, sim.Config{NumSpeculativeTokens: 3})
	before := scrape(t, e.url)
	var withSpeculation []reply
	for _, c := range metricsSwitches {
		r := startRouter(t, c.flags...)
		r.attach("a", e.url)
		for path, request := range generationRoutes {
			for _, stream := range []string{`"stream":false`, withUsage} {
				got := r.post(path, request("hi", `"max_tokens":12`, stream)).ok(t)
				checkMetrics(t, got, c.timing, c.speculation)
				withSpeculation = append(withSpeculation, got)
			}
		}
		if c.speculation == "detailed" {
			checkSpeculationAddsUp(t, e.url, before, withSpeculation)
		}
	}
}

func TestAnEnginesFiguresPassThroughAndMissingOnesAreNull(t *testing.T) {
	t.Parallel()
	r := startRouter(t)
	r.addEngine("a", sim.Config{Instant: true}).override(chatPath, answer(200, "application/json",
		`{"choices":[{"index":0,"finish_reason":"stop"}],"usage":{"prompt_tokens":3,"completion_tokens":5},"metrics":{`+
			`"time_to_first_token_ms":null,"generation_time_ms":0.004,"queue_time_ms":null,"time_to_first_content_token_ms":7.5,"speculative_decoding":`+
			`{"acceptance_histogram":[1,1],"num_accepted_draft_tokens":1,"num_draft_tokens":2,"num_verified_draft_tokens":2,"per_step_verified":[1,1]}}}`))
	m := r.post(chatPath, chat("hi")).ok(t).get("metrics")
	expect(t, "timing", m.Get("["+strings.Join(timingFields, ",")+",time_to_first_content_token_ms]").Raw, "[null,0.004,null,0.001,null,7.5]")
	expect(t, "request", m.Get("request.[first_scheduled_time,time_in_queue]").Raw, "[null,null]")
	expect(t, "speculation", m.Get("speculative_decoding").Raw, `{"mean_acceptance_length":1.5,"draft_acceptance_rate":0.5,"acceptance_histogram":[1,1],`+
		`"num_spec_steps":2,"num_accepted_draft_tokens":1,"num_draft_tokens":2,"num_spec_tokens":1,"num_verified_draft_tokens":2}`)
}

// checkTimedByWorker checks a fleet whose engines report no statistics.
func checkTimedByWorker(t *testing.T, r *router) {
	t.Helper()
	for path, request := range generationRoutes {
		m := r.post(path, request("hi", `"max_tokens":8,"ignore_eos":true`, withUsage)).ok(t).get("metrics")
		expect(t, "source", m.Get("routing.timing_source").Str, "worker")
		for _, field := range timingFields {
			expect(t, field+" is measured", m.Get(field).Num > 0, field != "queue_time_ms")
		}
		expect(t, "what a worker cannot see", m.Get("[queue_time_ms,speculative_decoding,request.first_scheduled_time]").Raw, "[null,null,null]")

		m = r.post(path, request("hi", `"max_tokens":8,"ignore_eos":true`)).ok(t).get("metrics")
		expect(t, "timing without a stream", m.Get("["+strings.Join(timingFields, ",")+",routing.timing_source]").Raw, "[null,null,null,null,null,null]")
		expect(t, "tokens", m.Get("request.num_generation_tokens").Int(), 8)
	}
}

func TestTheWorkerTimesAnEngineWithoutStatistics(t *testing.T) {
	t.Parallel()
	for _, config := range []sim.Config{{DisableLogStats: true}, {Frontend: "rust"}} {
		r := startRouter(t)
		r.addEngine("a", config)
		checkTimedByWorker(t, r)
	}
}

func TestUsageIsRecordedButShownOnlyIfAskedFor(t *testing.T) {
	t.Parallel()
	r := startRouter(t)
	e := r.addEngine("a", sim.Config{Instant: true})
	for _, options := range []string{`"stream_options":null`, `"stream_options":{"include_usage":false,"continuous_usage_stats":true}`} {
		request := completion("hi", `"stream":true,"max_tokens":3`, options)
		routed, direct := r.post(completionPath, request).ok(t), post(t, e.url+completionPath, request)
		if strings.Contains(routed.body, `"usage"`) || strings.Contains(routed.body, `"metrics"`) {
			t.Errorf("%s shows what only we asked for:\n%s", options, routed.body)
		}
		expect(t, "events", len(routed.events()), len(direct.events()))
		expect(t, "fingerprint", routed.get("system_fingerprint").Str, direct.get("system_fingerprint").Str)
	}
	expect(t, "recorded tokens", r.scrape().sum("vllm:request_generation_tokens_sum"), 6)

	running := r.post(completionPath, completion("hi", `"stream":true,"max_tokens":3,"stream_options":{"include_usage":true,"continuous_usage_stats":true}`))
	expect(t, "chunks with running usage", strings.Count(running.body, `"usage"`), len(running.documents()))

	forced := r.startPeer("--enable-force-include-usage")
	forced.awaitState("a", "ready")
	got := forced.post(completionPath, completion("hi", `"stream":true,"max_tokens":3`))
	expect(t, "a forced last chunk", got.get("[choices,usage.completion_tokens,metrics.routing.attempts]").Raw, "[[],3,1]")
}

func TestTokenHistogramsEndAtTheFleetLimit(t *testing.T) {
	t.Parallel()
	r := startRouter(t)
	r.addEngine("a", sim.Config{Instant: true, MaxModelLen: 4096})
	check := func(want string) {
		t.Helper()
		for _, accept := range acceptedFormats {
			for _, histogram := range tokenHistograms {
				expect(t, histogram+" as "+accept, scrape(t, r.api, "Accept", accept).bounds(histogram, `engine="a"`), want)
			}
		}
	}
	const upTo500 = "1.0 2.0 5.0 10.0 20.0 50.0 100.0 200.0 500.0"
	check(upTo500 + " 1000.0 2000.0 +Inf")
	for range 2 {
		r.post(completionPath, completion(words(1601), `"max_tokens":9000,"stop":[" "]`)).ok(t)
	}

	small := r.addEngine("b", sim.Config{Instant: true, MaxModelLen: 500})
	check(upTo500 + " +Inf")
	small.worker.stop()
	r.awaitState("b", "")
	got := r.scrape()
	expect(t, "prompts up to 1000", got.sum("vllm:request_prompt_tokens_bucket", `le="1000.0"`), 0)
	expect(t, "prompts up to 2000", got.sum("vllm:request_prompt_tokens_bucket", `le="2000.0"`, `model_name="flotilla-sim"`), 2)
	expect(t, "clamped budgets", got.sum("vllm:request_params_max_tokens_sum"), 2*(4096-1601))
	expect(t, "tokens computed, the second time with a warm cache", got.sum("vllm:request_prefill_kv_computed_tokens_sum"), 1601+1)
}
