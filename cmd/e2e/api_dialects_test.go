package e2e

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/anthropics/anthropic-sdk-go/v2"
	"github.com/anthropics/anthropic-sdk-go/v2/packages/ssestream"
	"github.com/tidwall/gjson"

	"flotilla/worker/sim"
)

func TestAResponseOnTheEnginesOwnRouteWaitsAndFailsInItsOwnEvents(t *testing.T) {
	t.Parallel()
	const own = `{"type":"response.failed","sequence_number":2,"response":{"id":"resp_1","status":"failed","error":{"code":"its_own","message":"no"}}}`
	for _, code := range []string{"its_own", "server_error"} {
		r, events := startRouter(t, "--sse-keep-alive-interval", "5ms"), make(chan string, 3)
		e := r.addEngineWith("a", routes{responsesPath: respond})
		e.override(responsesPath, streamFrom(events))
		events <- `{"type":"response.created","sequence_number":0,"response":{"id":"resp_1","status":"in_progress"}}`
		events <- `{"type":"response.output_text.delta","sequence_number":1,"delta":"half"}`
		s := openStream(t, r.api+responsesPath, `{"input":"hi","stream":true,"background":true}`)
		s.until(`{"type":"keepalive","sequence_number":1}`)
		if code == "its_own" {
			events <- own
			close(events)
		} else {
			e.worker.kill()
		}
		got := s.rest()
		expect(t, "the last event", got.get("[type,sequence_number,response.id,response.error.code]").Raw, `["response.failed",2,"resp_1","`+code+`"]`)
		expect(t, "failed events", strings.Count(got.body, "event: response.failed\n"), 1)
		expect(t, "failed requests", r.scrape().sum("flotilla_requests_total", `outcome="failed"`), 1)
	}
}

func TestAnthropicsSDKReadsPastPings(t *testing.T) {
	t.Parallel()
	r := startRouter(t, "--sse-keep-alive-interval", "5ms")
	e := r.addEngine("a", sim.Config{Instant: true})
	whole, err := anthropicClient(r.api).Messages.New(t.Context(), sdkMessage)
	if err != nil {
		t.Fatal(err)
	}
	e.inject(`{"hold_after_tokens":2}`)
	s := openStream(t, r.api+messagesPath, chat("hi", `"model":"flotilla-sim","max_tokens":5,"stream":true`))
	s.until("content_block_delta")
	s.until("event: ping")
	e.inject(`{}`)
	body := io.NopCloser(strings.NewReader(s.rest().body))
	stream := ssestream.NewStream[anthropic.MessageStreamEventUnion](ssestream.NewDecoder(&http.Response{Body: body}), nil)
	var message anthropic.Message
	for stream.Next() {
		expect(t, "the SDK's objection", message.Accumulate(stream.Current()), nil)
	}
	if stream.Err() != nil || len(message.Content) != 1 || message.Content[0].Text != whole.Content[0].Text {
		t.Errorf("the SDK has %s: %v", message.RawJSON(), stream.Err())
	}
}

func TestARunningStreamIsCountedUnderTheModelThatServesIt(t *testing.T) {
	t.Parallel()
	r, events := startRouter(t), make(chan string, 2)
	r.addEngine("a", sim.Config{Instant: true}).override(completionPath, streamFrom(events))
	events <- `{"id":"cmpl-1","choices":[{"index":0,"text":"one","prompt_token_ids":[1,2,3,4,5,6,7],"token_ids":[8]}]}`
	events <- `{"id":"cmpl-1","choices":[{"index":0,"text":" and two more","token_ids":[9,10,11]}]}`
	s := openStream(t, r.api+completionPath, completion(words(7), `"stream":true`))
	counts := func() error {
		page, model := r.scrape(), `model_name="flotilla-sim"`
		return differs("prompt, output and first tokens", fmt.Sprint(page.sum("vllm:prompt_tokens_total", model),
			page.sum("vllm:generation_tokens_total", model), page.sum("vllm:time_to_first_token_seconds_count", model)), "7 4 1")
	}
	await(t, counts)
	await(t, func() error {
		shown := get(t, r.admin+"/status").get("samples.#(tokens_per_second>0).first_token_p50_ms")
		return differs("whether the status shows the stream", shown.Type, gjson.Number)
	})
	s.close()
	await(t, func() error {
		return differs("the request", get(t, r.admin+"/status").get("requests.0.[outcome,model,prompt_tokens,completion_tokens]").Raw, `["cancelled","flotilla-sim",7,4]`)
	})
	expect(t, "the counts afterwards", counts(), nil)
}

func TestAStreamGoesOnAtASmallerWorkerForAsLongAsItFits(t *testing.T) {
	t.Parallel()
	for limit, fits := range map[int]bool{64: true, 40: false} {
		r := startRouter(t)
		large := r.addEngine("large", sim.Config{Instant: true})
		request := completion(words(10), withUsage, `"max_tokens":50,"ignore_eos":true,"temperature":0`)
		whole := r.post(completionPath, request).ok(t)
		large.inject(`{"hold_after_tokens":5}`)
		s := openStream(t, r.api+completionPath, request)
		s.until("data:")
		r.addEngine("small", sim.Config{Instant: true, MaxModelLen: limit})
		large.worker.kill()
		got := s.rest()
		if fits {
			expect(t, "the answer", got.text()+got.finish()+got.get("usage.total_tokens").Raw, whole.text()+"length60")
		} else if !got.get("error").Exists() || got.finish() != "" || !strings.HasPrefix(whole.text(), got.text()) {
			t.Errorf("an answer that outgrew its worker:\n%s", got.body)
		}
	}
}

func TestTheStatusSaysWhatWorkersCannotResume(t *testing.T) {
	t.Parallel()
	r := startRouter(t)
	r.addEngine("a", sim.Config{DisablePlugin: true})
	r.addEngine("b", sim.Config{DisablePlugin: true})
	r.addEngine("c", sim.Config{})
	gaps := get(t, r.admin+"/status").get("resume_gaps")
	expect(t, "the workers of each gap", gaps.Get("#.workers").Raw, `[["a","b"]]`)
	expectIn(t, gaps.Get("0.remedy").Str, "plugin")
	expect(t, "the gap in /workers", r.worker("a").Get("resume_gaps.0.streams").Raw, gaps.Get("0.streams").Raw)

	never := r.startPeer("--no-resume-streams")
	never.awaitState("c", "ready")
	expectIn(t, get(t, never.admin+"/status").get(`resume_gaps.#(workers.#(=="c")).remedy`).Str, "--no-resume-streams")
}
