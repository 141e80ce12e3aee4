package e2e

import (
	"cmp"
	"encoding/hex"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"flotilla/worker/sim"
)

func TestSeveralRoutersAddUpToTheEngine(t *testing.T) {
	t.Parallel()
	r := startRouter(t)
	e := r.addEngine("a", sim.Config{Instant: true, NumSpeculativeTokens: 3})
	peer := r.startPeer()
	peer.awaitState("a", "ready")
	for _, router := range []*router{r, peer} {
		router.post(chatPath, chat(words(100), withUsage)).ok(t)
		router.post(completionPath, completion(words(50), `"n":2`)).ok(t)
	}
	routers, own := r.scrape()+peer.scrape(), scrape(t, e.url)
	for _, name := range []string{
		"prompt_tokens_total", "generation_tokens_total", "prefix_cache_queries_total", "prefix_cache_hits_total",
		"spec_decode_num_drafts_total", "spec_decode_num_draft_tokens_total", "spec_decode_num_accepted_tokens_per_pos_total",
	} {
		expect(t, name+" has moved", own.sum("vllm:"+name) > 0, true)
		expect(t, name, routers.sum("vllm:"+name, `engine="a"`, `model_name="flotilla-sim"`), own.sum("vllm:"+name))
	}
	for _, name := range []string{"time_to_first_token", "e2e_request_latency", "request_queue_time", "request_prefill_time", "request_decode_time", "request_inference_time"} {
		expect(t, name, routers.sum("vllm:"+name+"_seconds_count"), 6)
	}
	one := r.scrape()
	expect(t, "the limit", one.sum("flotilla_max_model_len"), 4096)
	expect(t, "ready workers", one.sum("flotilla_workers", `state="ready"`), 1)
	expect(t, "links", one.sum("flotilla_link_up"), 1)
	expect(t, "attempts", one.sum("flotilla_attempts_total", `outcome="served"`), 3)
	for _, gauge := range []string{"vllm:num_requests_running", "vllm:num_requests_waiting", "vllm:kv_cache_usage_perc"} {
		await(t, func() error { return differs(gauge, len(r.scrape().samples(gauge, `engine="a"`)), 1) })
	}
}

func TestCustomBuckets(t *testing.T) {
	t.Parallel()
	r := startRouter(t, "--custom-histogram-buckets", `{"request_tokens":[3,9000],"request_latency":[0.5,2],"iteration_tokens":[1]}`)
	r.addEngine("a", sim.Config{Instant: true})
	expect(t, "token bounds", r.scrape().bounds("vllm:request_prompt_tokens"), "3.0 9000.0 +Inf")
	expect(t, "latency bounds", r.scrape().bounds("vllm:request_queue_time_seconds"), "0.5 2.0 +Inf")
	if bad := start(t, "router", "--port", "0", "--custom-histogram-buckets", `{"request_latency":[2,1]}`); bad.awaitExit() == 0 || !strings.Contains(bad.log(), "increasing") {
		t.Errorf("bad buckets: %s", bad.log())
	}
}

// checkScrape requires valid, cumulative histograms, and counts that are no lower than in seen.
func checkScrape(text page, seen map[string]float64) error {
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(strings.NewReader(string(text)))
	for name, family := range families {
		for _, metric := range family.GetMetric() {
			histogram, below := metric.GetHistogram(), uint64(0)
			for _, bucket := range histogram.GetBucket() {
				if bucket.GetCumulativeCount() < below {
					return fmt.Errorf("%s is not cumulative: %v", name, metric)
				}
				below = bucket.GetCumulativeCount()
			}
			key, count := fmt.Sprint(name, metric.GetLabel()), float64(histogram.GetSampleCount())+metric.GetCounter().GetValue()
			if below != histogram.GetSampleCount() || count < seen[key] {
				return fmt.Errorf("%s was %v and is %v", key, seen[key], metric)
			}
			seen[key] = count
		}
	}
	return err
}

func TestEveryScrapeIsValidWhileWorkersComeAndGo(t *testing.T) {
	t.Parallel()
	r := startRouter(t)
	r.addEngine("stays", sim.Config{Instant: true})
	done := make(chan struct{})
	var others sync.WaitGroup
	seen := map[string]float64{}
	for _, step := range []func() error{
		func() error { return differs("status", r.post(completionPath, completion("hi")).status, 200) },
		func() error { return checkScrape(page(get(t, r.admin+"/metrics").body), seen) },
	} {
		others.Go(func() {
			for {
				if err := step(); err != nil {
					t.Error(err)
					return
				}
				select {
				case <-done:
					return
				default:
				}
			}
		})
	}
	defer others.Wait()
	defer close(done)
	for i, limit := range []int{100, 1000, 50, 3000} {
		name := fmt.Sprint("w", i%2)
		r.addEngine(name, sim.Config{Instant: true, MaxModelLen: limit}).worker.stop()
		r.awaitState(name, "")
	}
}

func TestOneRequestCanBeFollowedWithoutItsText(t *testing.T) {
	t.Parallel()
	const trace, caller = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
	tracing, traced := startTraceSink(t)
	r := startRouter(t, tracing...)
	e := r.addEngine("a", sim.Config{Instant: true}, tracing...)
	r.post(completionPath, completion(" pigeon", `"max_tokens":4`), "X-Request-Id", "mine", "Traceparent", "00-"+trace+"-"+caller+"-01").ok(t)
	line := r.awaitLog("request")
	expect(t, "the log line", line.Get("[id,model,worker,outcome,status,prompt_tokens,completion_tokens,trace_id]").Raw,
		`["mine","flotilla-sim","a","served",200,1,4,"`+trace+`"]`)
	expect(t, "it has timings", line.Get("first_token_ms").Num > 0 && line.Get("duration_ms").Num > 0, true)
	e.worker.stop()
	r.stop()

	spans := traced()
	parent := caller
	for _, service := range []string{"flotilla-router", "flotilla-worker"} {
		span := spans[service][0]
		expect(t, service+"'s place", hex.EncodeToString(span.GetTraceId())+" "+hex.EncodeToString(span.GetParentSpanId()), trace+" "+parent)
		attributes := map[string]string{}
		for _, attribute := range span.GetAttributes() {
			attributes[attribute.GetKey()] = cmp.Or(attribute.GetValue().GetStringValue(), fmt.Sprint(attribute.GetValue().GetIntValue()))
		}
		expect(t, service+"'s attributes", attributes["gen_ai.operation.name"]+" "+attributes["gen_ai.usage.output_tokens"], "text_completion 4")
		parent = hex.EncodeToString(span.GetSpanId())
	}
	expect(t, "the engine's parent", e.lastRequest(completionPath).header.Get("Traceparent"), "00-"+trace+"-"+parent+"-01")
	expect(t, "the text is somewhere", strings.Contains(fmt.Sprint(spans)+r.log()+e.worker.log(), "pigeon"), false)
}
