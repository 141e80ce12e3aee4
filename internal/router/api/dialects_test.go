package api

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/anthropics/anthropic-sdk-go/v2"
	anthropicoption "github.com/anthropics/anthropic-sdk-go/v2/option"
	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
	"github.com/openai/openai-go/v3/packages/ssestream"
	"github.com/openai/openai-go/v3/responses"
	"github.com/tidwall/gjson"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/apierror"
	"flotilla/internal/router/access"
)

var roomy = protocol.Status{MaxModelLen: 1000}

func expect[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func ended(outcome protocol.Outcome, status int) *protocol.End {
	return protocol.EndWith(outcome, apierror.New(status, "it was %s", outcome))
}

func tooLong(tokens int) *protocol.End {
	return protocol.EndWith(protocol.OutcomeRefused, apierror.PromptTooLong(1000, apierror.Prompt{Tokens: tokens, AtLeast: tokens == 1000}))
}

// respond sends an event of Responses. Number 0 creates the response.
func (c *call) respond(number int, delta string) {
	event := protocol.Event{Delta: []byte(delta), Progress: protocol.Progress{NextSequence: number + 1}}
	event.Data = fmt.Appendf(nil, "data: {\"type\":\"response.output_text.delta\",\"sequence_number\":%d}\n\n", number)
	if number == 0 {
		event.Response = []byte(`{"id":"resp_1","model":"m"}`)
		event.Data = fmt.Appendf(nil, "data: {\"type\":\"response.created\",\"sequence_number\":0,\"response\":%s}\n\n", event.Response)
	}
	c.send(protocol.KindEvent, event)
}

func openResponse(t *testing.T, url string, options ...option.RequestOption) *ssestream.Stream[responses.ResponseStreamEventUnion] {
	client := openai.NewClient(option.WithBaseURL(url+"/v1"), option.WithAPIKey("unused"), option.WithMaxRetries(0))
	return client.Responses.NewStreaming(t.Context(), responses.ResponseNewParams{Model: "m"}, options...)
}

// outline reads a stream to its end, and returns the number and type of each event, and the last one.
func outline(t *testing.T, stream *ssestream.Stream[responses.ResponseStreamEventUnion]) (events string, last gjson.Result) {
	t.Helper()
	for stream.Next() {
		last = gjson.Parse(stream.Current().RawJSON())
		events += fmt.Sprintf("%s:%s ", last.Get("sequence_number"), strings.TrimPrefix(last.Get("type").Str, "response."))
	}
	expect(t, "the SDK's error", stream.Err(), nil)
	return strings.TrimSpace(events), last
}

func TestAResponseThatCannotGoOnFailsWithItsIDAndTheNextNumber(t *testing.T) {
	for delta, want := range map[string]string{
		"some": "0:created 1:output_text.delta 2:output_text.delta 3:failed",
		"":     "0:created 1:output_text.delta 2:failed",
	} {
		r := newRig(t, 0)
		url := r.listen()
		for _, name := range []string{"a", "b"} {
			r.addWorker(name, roomy, func(c *call) *protocol.End {
				if c.Resumes {
					c.respond(2, delta)
					return ended(protocol.OutcomeRefused, 500)
				}
				c.respond(0, delta)
				c.respond(1, delta)
				return ended(protocol.OutcomeCrashed, 502)
			})
		}
		events, last := outline(t, openResponse(t, url))
		expect(t, "with the delta "+delta, events, want)
		expect(t, "the response", last.Get("response.[id,model,object,status,error.code,output]").Raw, `["resp_1","m","response","failed","server_error",[]]`)
	}
}

func TestAnEnginesFailedEventStandsUnlessAnotherWorkerGoesOn(t *testing.T) {
	const own = `{"type":"response.failed","sequence_number":1,"response":{"id":"resp_1","error":{"code":"its_own","message":"no"}}}`
	for name, c := range map[string]struct {
		begins     bool
		later      script
		want, code string
	}{
		"the others fail": {true, func(*call) *protocol.End { return ended(protocol.OutcomeUnsafe, 502) }, "0:created 1:failed", "its_own"},
		"as the first":    {false, func(*call) *protocol.End { return ended(protocol.OutcomeFailed, 500) }, "1:failed", "its_own"},
		"another finishes": {true, func(*call) *protocol.End {
			return &protocol.End{Outcome: protocol.OutcomeServed, Status: 200, Event: "response.completed", Body: []byte(`{"type":"response.completed","sequence_number":1}`)}
		}, "0:created 1:completed", ""},
		"another goes on and fails": {true, func(c *call) *protocol.End {
			c.respond(1, "delta")
			return ended(protocol.OutcomeRefused, 500)
		}, "0:created 1:output_text.delta 2:failed", "server_error"},
	} {
		r := newRig(t, 0)
		url := r.listen()
		var calls atomic.Int32
		for _, worker := range []string{"a", "b"} {
			r.addWorker(worker, roomy, func(call *call) *protocol.End {
				if calls.Add(1) > 1 {
					return c.later(call)
				} else if c.begins {
					call.respond(0, "delta")
				}
				return &protocol.End{Outcome: protocol.OutcomeFailed, Status: 500, Event: "response.failed", Body: []byte(own)}
			})
		}
		events, last := outline(t, openResponse(t, url))
		expect(t, name, events, c.want)
		expect(t, name+": the code", last.Get("response.error.code").Str, c.code)
		expect(t, name+": whether it is the engine's event", last.Raw == own, c.code == "its_own")
	}
}

func TestAResponseIsKeptAliveByEventsOnceItIsCreated(t *testing.T) {
	r, step := newRig(t, time.Millisecond), make(chan struct{})
	url := r.listen()
	r.addWorker("a", roomy, func(c *call) *protocol.End {
		<-step
		c.respond(0, "")
		c.respond(1, "")
		<-step
		c.respond(2, "")
		return ended(protocol.OutcomeFailed, 500)
	})
	stream := openResponse(t, url) // which returns with the first comment
	step <- struct{}{}
	expect(t, "the first event is response.created", stream.Next() && stream.Current().Type == "response.created", true)
	for stream.Next() && stream.Current().RawJSON() != `{"type":"keepalive","sequence_number":1}` {
	}
	step <- struct{}{}
	events, _ := outline(t, stream)
	expect(t, "the rest", strings.NewReplacer("1:keepalive ", "", "2:keepalive ", "").Replace(events), "2:output_text.delta 3:failed")
}

// post returns the status and the body, or the data of a stream's last event.
func post(t *testing.T, url, body string, headers ...string) (int, gjson.Result) {
	t.Helper()
	request, _ := http.NewRequestWithContext(t.Context(), http.MethodPost, url, strings.NewReader(body))
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(response.Body)
	events := strings.Split(string(text), "data: ")
	return response.StatusCode, gjson.Parse(events[len(events)-1])
}

func TestAFailedResponseHasTheCodeThatCodexActsOn(t *testing.T) {
	for want, end := range map[string]*protocol.End{
		"context_length_exceeded": tooLong(2000), "rate_limit_exceeded": ended(protocol.OutcomeBusy, 429),
		"invalid_prompt": ended(protocol.OutcomeRefused, 400), "server_error": ended(protocol.OutcomeBusy, 503),
	} {
		r, begun := newRig(t, time.Millisecond), make(chan struct{})
		url := r.listen()
		r.addWorker("a", roomy, func(*call) *protocol.End {
			<-begun
			return end
		})
		stream := openResponse(t, url)
		close(begun)
		// No response was created, so the SDK must raise it.
		stream.Next()
		raised, ok := errors.AsType[*ssestream.StreamError](stream.Err())
		if !ok {
			t.Fatalf("%s: the SDK says %v", want, stream.Err())
		}
		expect(t, "the event", gjson.GetBytes(raised.Event.Data, "[type,sequence_number,response.error.code]").Raw, `["response.failed",0,"`+want+`"]`)
	}
}

func TestOnlyCodexLearnsOfALongPromptByAnEvent(t *testing.T) {
	r := newRig(t, 0)
	url := r.listen() + "/v1/responses"
	r.addWorker("a", roomy, func(*call) *protocol.End { return tooLong(1000) })
	status, got := post(t, url, `{"stream":true}`, "Originator", "codex_cli_rs")
	expect(t, "Codex", fmt.Sprint(status, " ", got.Get("response.error.code")), "200 context_length_exceeded")
	status, got = post(t, url, `{"stream":true}`)
	expect(t, "another client", fmt.Sprint(status, " ", got.Get("error.param")), "400 input_tokens")
}

func TestErrorsOfMessagesHaveAnthropicsShapeAndNames(t *testing.T) {
	r := newRig(t, 0)
	var next atomic.Pointer[protocol.End]
	var locked atomic.Bool
	r.Keys = func() access.Keys { return map[bool]access.Keys{true: {{}}}[locked.Load()] }
	client := anthropic.NewClient(anthropicoption.WithBaseURL(r.listen()), anthropicoption.WithAPIKey("wrong"),
		anthropicoption.WithMaxRetries(0), anthropicoption.WithHeader("X-Request-Id", "mine"))
	r.addWorker("a", roomy, func(c *call) *protocol.End {
		if c.Resumable {
			c.send(protocol.KindEvent, protocol.Event{Data: []byte("event: message_start\ndata: {\"type\":\"message_start\"}\n\n")})
		}
		return next.Load()
	})
	check := func(model anthropic.Model, name, message string) {
		t.Helper()
		_, whole := client.Messages.New(t.Context(), anthropic.MessageNewParams{Model: model, MaxTokens: 1})
		_, count := client.Messages.CountTokens(t.Context(), anthropic.MessageCountTokensParams{Model: model})
		stream := client.Messages.NewStreaming(t.Context(), anthropic.MessageNewParams{Model: model, MaxTokens: 1})
		for stream.Next() {
		}
		for _, err := range []error{whole, count, stream.Err()} {
			raised, ok := errors.AsType[*anthropic.Error](err)
			if !ok {
				t.Fatalf("%s: the SDK says %v", name, err)
			}
			body := gjson.Parse(raised.RawJSON())
			expect(t, message, body.Get("[type,error.type,request_id]").Raw, `["error","`+name+`","mine"]`)
			expect(t, body.Raw+" begins with "+message, strings.HasPrefix(body.Get("error.message").Str, message), true)
		}
	}
	engines := func(status int, body string) *protocol.End {
		return &protocol.End{Outcome: protocol.OutcomeRefused, Status: status, Body: []byte(body), Headers: []protocol.Header{{Name: "content-type", Value: "text/plain"}}}
	}
	for _, c := range []struct {
		end           *protocol.End
		name, message string
	}{
		{tooLong(1500), "invalid_request_error", "prompt is too long: 1500 tokens > 1000 maximum"},
		{tooLong(1000), "invalid_request_error", "prompt is too long: 1000 tokens > 999 maximum"},
		{ended(protocol.OutcomeBusy, 429), "rate_limit_error", "it was busy"},
		{ended(protocol.OutcomeBusy, 503), "overloaded_error", "it was busy"},
		{ended(protocol.OutcomeRefused, 502), "api_error", "it was refused"},
		{engines(400, `{"type":"error","error":{"type":"BadRequestError","message":"vLLM's name"}}`), "invalid_request_error", "vLLM's name"},
		{engines(500, `{"type":"error","error":{"type":"overloaded_error","message":"an event"}}`), "overloaded_error", "an event"},
		{engines(422, `{"detail":"a flat one"}`), "invalid_request_error", "a flat one"},
		{engines(413, "plain\ntext"), "request_too_large", "plain\ntext"},
	} {
		next.Store(c.end)
		check("m", c.name, c.message)
	}
	check("unknown", "not_found_error", "The model `unknown` does not exist")
	locked.Store(true)
	check("m", "authentication_error", "The API key is missing or wrong")
}

func TestAStreamInTheQueueIsKeptAliveFrom45Seconds(t *testing.T) {
	for _, c := range []struct{ path, agent, idle, last string }{
		{"/v1/chat/completions", "", ": keep-alive\n", `data: {"error":{"message":"No worker`},
		{"/v1/messages", "", "event: ping\ndata: {\"type\": \"ping\"}\n\n", "event: error\n"},
		{"/v1/responses", "", ": keep-alive\n", "event: response.failed\n"},
		{"/v1/responses", "codex_exec/1.0", "event: keepalive\ndata: {\"type\":\"keepalive\",\"sequence_number\":0}\n\n", "event: response.failed\n"},
	} {
		synctest.Test(t, func(t *testing.T) {
			r, w := newRig(t, 15*time.Second), &timedWriter{ResponseRecorder: httptest.NewRecorder(), start: time.Now()}
			r.Dispatcher.NoWorkerWait = 80 * time.Second
			request := httptest.NewRequest(http.MethodPost, c.path, strings.NewReader(`{"stream":true}`))
			request.Header.Set("User-Agent", c.agent)
			r.ServeHTTP(w, request)
			expect(t, "the times of the keep-alives", fmt.Sprint(w.times[:len(w.times)-1]), "[45s 1m0s 1m15s]")
			expect(t, w.Body.String(), strings.HasPrefix(w.Body.String(), strings.Repeat(c.idle, 3)+c.last), true)
		})
	}
}

func TestARefusalWithin45SecondsKeepsItsStatus(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, w := newRig(t, time.Second), httptest.NewRecorder()
		r.Dispatcher.NoWorkerWait = 40 * time.Second
		r.ServeHTTP(w, httptest.NewRequest(http.MethodPost, "/v1/messages", strings.NewReader(`{"stream":true}`)))
		expect(t, "the status", w.Code, http.StatusServiceUnavailable)
	})
}

type timedWriter struct {
	*httptest.ResponseRecorder
	start time.Time
	times []time.Duration
}

func (w *timedWriter) Write(data []byte) (int, error) {
	w.times = append(w.times, time.Since(w.start))
	return w.ResponseRecorder.Write(data)
}

func TestAWebSocketGetsTheStatusOnWhichClientsFallBack(t *testing.T) {
	r := newRig(t, 0)
	for header, want := range map[string]int{"Upgrade": 426, "Sec-WebSocket-Key": 426, "Other": 405} {
		w, request := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/v1/responses", nil)
		request.Header.Set(header, "WebSocket")
		r.ServeHTTP(w, request)
		expect(t, header, w.Code, want)
	}
}
