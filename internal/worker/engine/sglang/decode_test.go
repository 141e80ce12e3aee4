package sglang

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"

	"flotilla/internal/metrics"
	"flotilla/internal/protocol"
	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/worker/engine"
	"flotilla/internal/worker/engine/enginetest"
)

// leg is how a server of a pair takes a generating request. The replies in this file are a real pair's, shortened.
type leg func(ctx context.Context, body jsonedit.Value) (status int, reply string)

// replies puts the request's room for ROOM.
func replies(status int, reply string) leg {
	return func(_ context.Context, body jsonedit.Value) (int, string) {
		return status, strings.ReplaceAll(reply, "ROOM", string(body.Get("bootstrap_room")))
	}
}

// waits is a server that waits for its partner. It closes arrived, and then left once its call is cancelled.
func waits() (_ leg, arrived, left chan struct{}) {
	arrived, left = make(chan struct{}), make(chan struct{})
	return func(ctx context.Context, _ jsonedit.Value) (int, string) {
		close(arrived)
		<-ctx.Done()
		close(left)
		return http.StatusOK, ""
	}, arrived, left
}

func (l leg) after(signal <-chan struct{}) leg {
	return func(ctx context.Context, body jsonedit.Value) (int, string) {
		<-signal
		return l(ctx, body)
	}
}

// testPair is the adapters of two servers. It is the engine.Partner of the one that decodes.
type testPair struct {
	prefill, decode engine.Adapter
	decodeServer    *replay

	mu      sync.Mutex
	bodies  map[protocol.Role][]jsonedit.Value
	usage   *metrics.Usage
	settled []protocol.TransferOutcome
}

func newTestPair(t *testing.T, prefill, decode leg) *testPair {
	t.Helper()
	p := &testPair{bodies: map[protocol.Role][]jsonedit.Value{}}
	start := func(role protocol.Role, rank int, answer leg) engine.Adapter {
		r := replayWithRole(t, role, "dp_size", "4")
		r.answer(metricsPage(0, 0))
		p.decodeServer = r // which starts last
		r.client = enginetest.ClientOf(t, http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
			if route, _, _ := protocol.FindRoute(request.URL.Path); request.Method != http.MethodPost || !route.Dialect.Generates() {
				r.ServeHTTP(w, request)
				return
			}
			body, _ := io.ReadAll(request.Body)
			p.mu.Lock()
			p.bodies[role] = append(p.bodies[role], jsonedit.Value(body))
			p.mu.Unlock()
			status, reply := answer(request.Context(), jsonedit.Value(body))
			if w.Header().Set("Content-Type", "application/json"); strings.Contains(reply, "data: ") {
				w.Header().Set("Content-Type", "text/event-stream")
			}
			w.WriteHeader(status)
			_, _ = io.WriteString(w, reply)
		})).ForRank(rank)
		return r.detect()
	}
	p.prefill, p.decode = start(protocol.RolePrefill, 3, prefill), start(protocol.RoleDecode, 1, decode)
	if err := p.decode.Health(t.Context()); err != nil {
		t.Fatal(err)
	}
	return p
}

func (p *testPair) Address() string { return p.prefill.Traits().Transfer.Address }

func (p *testPair) Prefill(ctx context.Context, request engine.Request) (engine.Ticket, error) {
	request.Partner = nil
	ticket, err := p.prefill.Traits().Transfer.Prefill(ctx, request)
	if err != nil && !engine.IsRefusal(err) {
		return ticket, fmt.Errorf("%w: %s", engine.ErrUnpaired, err.Error())
	}
	p.usage = ticket.Usage
	return ticket, err
}

func (p *testPair) Settle(settlement protocol.Settlement) {
	p.settled = append(p.settled, settlement.Outcome)
}

func (p *testPair) request(path, body string) engine.Request {
	route, _, _ := protocol.FindRoute(path)
	object, _ := jsonedit.Parse([]byte(body))
	return engine.Request{Route: route, Target: path, JSON: object, ForClient: true, Partner: p, CacheSalt: "pepper"}
}

// run returns each event of the answer, behind its name if it has one.
func (p *testPair) run(ctx context.Context, path, body string) (events []string, err error) {
	answer, err := p.decode.Send(ctx, p.request(path, body))
	if err != nil {
		return nil, err
	}
	defer answer.Close()
	for {
		event, err := answer.Next()
		if errors.Is(err, io.EOF) {
			return events, nil
		} else if err != nil {
			return events, err
		}
		events = append(events, string(event.Name)+string(event.Bytes()))
	}
}

const (
	oneToken       = `{"choices":[{"text":".","finish_reason":"length"}],"usage":{"prompt_tokens":8,"completion_tokens":1,"prompt_tokens_details":{"cached_tokens":7}}}`
	transferFailed = `Decode transfer failed for request rank=0 decode_req.req.rid='d2' decode_req.req.bootstrap_room=ROOM with exception KVTransferError`
)

func TestBothServersGetTheRequestWithANewRoom(t *testing.T) {
	p := newTestPair(t, replies(200, oneToken), replies(200, "data: {\"a\":1}\n\ndata: "+oneToken+"\n\ndata: [DONE]\n\n"))
	rooms := map[jsonedit.Value]bool{}
	for i, path := range []string{"/generate", "/v1/chat/completions", "/v1/completions"} {
		events, err := p.run(t.Context(), path, `{"stream":true,"stream_options":{"include_usage":true,"continuous_usage_stats":true},"routed_dp_rank":0}`)
		enginetest.WantEqual(t, "answer", fmt.Sprint(events, err), `[{"a":1} `+oneToken+` [DONE]] <nil>`)
		prefill, decode := p.bodies[protocol.RolePrefill][i], p.bodies[protocol.RoleDecode][i]
		room := decode.Get("bootstrap_room")
		rooms[room] = true
		for field, want := range map[string]jsonedit.Value{
			"bootstrap_host": `"127.0.0.1"`, "bootstrap_port": "8998", "bootstrap_room": room, "disagg_prefill_dp_rank": "3", "cache_salt": `"pepper"`,
		} {
			enginetest.WantEqual(t, field, prefill.Get(field)+" "+decode.Get(field), want+" "+want)
		}
		enginetest.WantEqual(t, "the rank that prefills", prefill.Get("routed_dp_rank"), "3")
		enginetest.WantEqual(t, "the prefill's stream", prefill.Get("stream")+prefill.Get("stream_options"), "")
	}
	enginetest.WantEqual(t, "rooms", len(rooms), 3)
	enginetest.WantEqual(t, "the prefill's usage", p.usage, &metrics.Usage{Prompt: 8, Completion: 1, Cached: new(7)})
	enginetest.WantEqual(t, "settled", fmt.Sprint(p.settled), "[done done done]")
}

func TestACutAnswerKeepsItsPartnerForAnotherWay(t *testing.T) {
	p := newTestPair(t, replies(200, oneToken), replies(200, oneToken))
	request := p.request("/v1/completions", `{}`)
	request.Continues = true
	_, err := engine.Ask(t.Context(), p.decode, request)
	enginetest.WantEqual(t, "error and settlements", fmt.Sprint(err, p.settled), "<nil> []")
}

func TestAFailedTransferIsUnpairedOnEveryRoute(t *testing.T) {
	for _, c := range []struct {
		path   string
		status int
		reply  string
	}{
		{"/v1/chat/completions", 500, `{"object":"error","message":"%s","code":500}`},
		{"/v1/completions", 200, "data: {\"error\": {\"message\": \"%s\", \"code\": 500}}\n\ndata: [DONE]\n\n"},
		{"/generate", 200, "data: {\"text\":\"\",\"meta_info\":{\"finish_reason\":{\"type\":\"abort\",\"message\":\"%s\"}}}\n\ndata: [DONE]\n\n"},
		{"/v1/messages", 500, `{"type":"error","error":{"type":"api_error","message":"Internal server error%.0s"}}`},
		{"/v1/messages", 200, "event: message_start\ndata: {}\n\nevent: error\ndata: {\"type\":\"error\",\"error\":{\"message\":\"%s\"}}\n\n"},
		{"/v1/responses", 400, `{"error":{"message":"500: %s","code":400}}`},
		{"/v1/responses", 200, "event: response.created\ndata: {\"response\":{\"error\":null}}\n\nevent: response.in_progress\ndata: {}\n\n" +
			"event: response.failed\ndata: {\"response\":{\"error\":{\"message\":\"%s\"}}}\n\n"},
	} {
		t.Run(fmt.Sprint(c.path, c.status), func(t *testing.T) {
			t.Parallel()
			prefill, arrived, left := waits()
			p := newTestPair(t, prefill, replies(c.status, fmt.Sprintf(c.reply, transferFailed)).after(arrived))
			_, err := p.run(t.Context(), c.path, `{}`)
			enginetest.WantEqual(t, "unpaired", errors.Is(err, engine.ErrUnpaired), true)
			enginetest.WantEqual(t, "settled", fmt.Sprint(p.settled), "[failed]")
			<-left
		})
	}
}

func TestAFailedPrefillEndsTheDecodeCall(t *testing.T) {
	for path, prefill := range map[string]leg{
		"/v1/completions":      replies(500, `{"object":"error","message":"Prefill bootstrap failed"}`),
		"/v1/responses":        replies(400, `{"error":{"message":"500: Prefill bootstrap failed","code":400}}`),
		"/v1/chat/completions": replies(200, `{"choices":[{"finish_reason":"abort"}]}`),
		"/generate":            replies(200, `[{"meta_info":{}},{"meta_info":{"finish_reason":{"type":"abort"}}}]`),
	} {
		decode, arrived, left := waits()
		p := newTestPair(t, prefill.after(arrived), decode)
		_, err := p.run(t.Context(), path, `{}`)
		enginetest.WantEqual(t, path+" is unpaired", errors.Is(err, engine.ErrUnpaired), true)
		enginetest.WantEqual(t, "settled", fmt.Sprint(p.settled), "[no_ticket]")
		<-left
	}
}

func TestAnAnswerCountsOnlyWithThePartnersWord(t *testing.T) {
	answered := make(chan struct{})
	p := newTestPair(t, replies(503, `{}`).after(answered), func(context.Context, jsonedit.Value) (int, string) {
		defer close(answered)
		return 200, oneToken
	})
	_, err := p.run(t.Context(), "/v1/completions", `{}`)
	enginetest.WantEqual(t, "unpaired", errors.Is(err, engine.ErrUnpaired), true)
}

func TestARefusalByEitherServerIsTheAnswer(t *testing.T) {
	const quoted = `{"message":"'input': {'model': 'm'%s}, bootstrap_room=5"}`
	refuses := replies(400, fmt.Sprintf(quoted, `, 'bootstrap_host': '127.0.0.1', 'bootstrap_port': 8998, 'bootstrap_room': ROOM, 'disagg_prefill_dp_rank': 3`))
	for _, byPrefill := range []bool{true, false} {
		other, arrived, left := waits()
		prefill, decode := other, refuses.after(arrived)
		if byPrefill {
			prefill, decode = decode, prefill
		}
		p := newTestPair(t, prefill, decode)
		_, err := p.run(t.Context(), "/v1/chat/completions", `{}`)
		enginetest.WantEqual(t, "refusal", fmt.Sprint(err), "/v1/chat/completions answered 400: "+fmt.Sprintf(quoted, ""))
		enginetest.WantEqual(t, "settlements", len(p.settled), 0)
		<-left
	}
}

func TestAStreamThatBeginsWithAnErrorDoesNotWaitForThePartner(t *testing.T) {
	const full = `{"error": {"message": "The request queue is full.", "code": 503}}`
	prefill, arrived, left := waits()
	p := newTestPair(t, prefill, replies(200, "data: "+full+"\n\ndata: [DONE]\n\n").after(arrived))
	events, err := p.run(t.Context(), "/v1/completions", `{"stream":true}`)
	enginetest.WantEqual(t, "answer", fmt.Sprint(events, err), "["+full+" [DONE]] <nil>")
	<-left
}

func TestAPromptThatIsAbortedFailsItsWholeList(t *testing.T) {
	const aborted = `{"index":1,"meta_info":{"finish_reason":{"type":"abort","message":"The request queue is full.","status_code":503}}}`
	prefill, arrived, left := waits()
	p := newTestPair(t, prefill, replies(200, "data: {\"index\":0}\n\ndata: {\"index\":0}\n\ndata: "+aborted+"\n\n").after(arrived))
	_, err := p.run(t.Context(), "/generate", `{"text":["a","b"],"stream":true}`)
	enginetest.WantEqual(t, fmt.Sprint(err), strings.Contains(fmt.Sprint(err), `503: {"error":{"message":"The request queue is full."`), true)
	<-left
}

func TestTheEventsThatWereReadAheadComeFirst(t *testing.T) {
	p := newTestPair(t, replies(200, "{"+usageOf(8)+"}"), replies(200, "event: message_start\ndata: {\"a\":1}\n\nevent: b\ndata: {"+usageOf(8)+"}\n\nevent: c\ndata: {\"c\":3}\n\n"))
	events, err := p.run(t.Context(), "/v1/messages", `{"stream":true}`)
	enginetest.WantEqual(t, "answer", fmt.Sprint(events, err), `[message_start{"a":1} b{`+usageOf(8)+`} c{"c":3}] <nil>`)
}

func TestCancellingEndsBothCalls(t *testing.T) {
	prefill, atPrefill, leftPrefill := waits()
	decode, atDecode, leftDecode := waits()
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		<-atPrefill
		<-atDecode
		cancel()
	}()
	_, err := newTestPair(t, prefill, decode).run(ctx, "/v1/completions", `{}`)
	enginetest.WantEqual(t, "it fails", err != nil, true)
	<-leftPrefill
	<-leftDecode
}

func TestThePromptsLogprobsComeFromThePrefill(t *testing.T) {
	meta := func(input, output string) string {
		return `{"meta_info":{"input_token_logprobs":[` + input + `],"output_token_logprobs":[` + output + `]}}`
	}
	second := func(event string) string { return withMembers(event, "index", "1") }
	choice := func(tokens string) string { return `{"choices":[{"index":0,"logprobs":{"tokens":[` + tokens + `]}}]}` }
	stream := func(events ...string) string { return "data: " + strings.Join(events, "\n\ndata: ") + "\n\n" }
	list := "[" + meta("1", "2") + "," + meta("5", "6") + "]"
	for _, c := range []struct {
		path, body, prefill, decode string
		want                        []string
	}{
		{"/generate", `{}`, meta("1", "2"), meta("", "2,3"), []string{meta("1", "2,3")}},
		{"/generate", `{}`, list, "[" + meta("", "2,3") + "," + meta("", "6,7") + "]", []string{"[" + meta("1", "2,3") + "," + meta("5", "6,7") + "]"}},
		{"/generate", `{}`, list, stream(second(meta("", "6")), meta("", "2"), meta("", "2,3")), []string{second(meta("5", "6")), meta("1", "2"), meta("1", "2,3")}},
		{"/v1/completions", `{"echo":true}`, choice("1,2,3"), stream(choice("3,4"), choice("5")), []string{choice("1,2,3,4"), choice("5")}},
		{"/v1/completions", `{}`, choice("3"), choice("3,4"), []string{choice("3,4")}},
	} {
		events, err := newTestPair(t, replies(200, c.prefill), replies(200, c.decode)).run(t.Context(), c.path, c.body)
		enginetest.WantEqual(t, "answer", fmt.Sprint(events, err), fmt.Sprint(c.want, nil))
	}
}

func TestOnlyTheWorkersOwnCallsGoWithoutAPartner(t *testing.T) {
	p := newTestPair(t, replies(200, oneToken), replies(200, oneToken))
	request := p.request("/v1/completions", `{"prompt":"Hello","max_tokens":1}`)
	request.Partner, request.CacheSalt = nil, ""
	for role, adapter := range map[protocol.Role]engine.Adapter{protocol.RolePrefill: p.prefill, protocol.RoleDecode: p.decode} {
		request.ForClient = true
		_, err := engine.Ask(t.Context(), adapter, request)
		enginetest.WantEqual(t, "a client's is unpaired", errors.Is(err, engine.ErrUnpaired) && len(p.bodies[role]) == 0, true)
		request.ForClient = false
		_, err = engine.Ask(t.Context(), adapter, request)
		enginetest.WantEqual(t, "error", err, nil)
		sent := p.bodies[role][0]
		enginetest.WantEqual(t, "it skips the prefill", sent.Get("bootstrap_host").IsSet() && sent.Get("cache_salt").IsSet(), role == protocol.RoleDecode)
	}
}

func TestWhatAPairWouldAnswerOnlyInPartIsRefused(t *testing.T) {
	for _, field := range []string{"return_hidden_states", "return_routed_experts"} {
		_, err := newTestPair(t, replies(200, `{}`), replies(200, `{}`)).run(t.Context(), "/generate", `{"`+field+`":true}`)
		enginetest.WantEqual(t, field+" is refused", engine.IsRefusal(err) && strings.Contains(err.Error(), field), true)
	}
}
