package relay

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/cryptotest"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/protocol/sse"
	"flotilla/internal/worker/cache"
	"flotilla/internal/worker/codec"
	"flotilla/internal/worker/engine"
)

// tapeEngine answers every request with the same events. It cannot be given an answer so far, so a cut one runs again.
type tapeEngine struct {
	engine.Adapter
	events []string
	// asked is the last request.
	asked *jsonedit.Object
}

func (*tapeEngine) Traits() engine.Traits {
	asChat := func(*jsonedit.Object) (*jsonedit.Object, error) { return jsonedit.Parse([]byte(`{"messages":[]}`)) }
	return engine.Traits{
		ClampsAtLimit: true, StreamsIDs: map[protocol.Dialect]bool{protocol.DialectChat: true},
		AsChat: map[protocol.Dialect]codec.Translator{protocol.DialectMessages: asChat, protocol.DialectResponses: asChat},
	}
}

func (*tapeEngine) Stateful(protocol.Dialect, *jsonedit.Object, string) string { return "a_setting" }

func (*tapeEngine) CountTokens(context.Context, protocol.Dialect, *jsonedit.Object) (int, error) {
	return 330, nil
}

func (e *tapeEngine) Health(context.Context) error { return nil }

func (e *tapeEngine) Send(ctx context.Context, request engine.Request) (engine.Call, error) {
	if request.Route.Dialect == protocol.DialectOpaque {
		return nil, &engine.StatusError{Status: http.StatusNotFound}
	}
	e.asked = request.JSON
	body := io.NopCloser(strings.NewReader(strings.Join(e.events, "")))
	return engine.NewCall(ctx, &http.Response{StatusCode: http.StatusOK, Header: http.Header{"Content-Type": {sse.ContentType}}, Body: body}), nil
}

// recordedCalls is vLLM's stream of reasoning, text and two tool calls, with an event for each token.
func recordedCalls(t *testing.T) []string {
	text, err := os.ReadFile("testdata/vllm-two-calls.sse")
	if err != nil {
		t.Fatal(err)
	}
	return strings.SplitAfter(strings.TrimSpace(string(text))+"\n\n", "\n\n")
}

// again is the stream as another engine would give it: with ids of its own.
func again(events []string) []string {
	other := strings.NewReplacer(`"chatcmpl-`, `"other-`, `"created":1`, `"created":2`).Replace(strings.Join(events, ""))
	return strings.SplitAfter(other, "\n\n")
}

// client stands for a router and its client.
type client struct {
	path, body  string
	engineLimit int
	cache       *cache.Cache // of the next attempt's worker
	data        string
	deltas      []byte
	progress    protocol.Progress
}

func (c *client) attempt(t *testing.T, adapter engine.Adapter) *protocol.End {
	route, _, _ := protocol.FindRoute(c.path)
	call := Call{
		Request: &protocol.Request{Path: c.path, Limit: 1000, Resumable: true, WantsUsage: true, Resumes: c.data != ""},
		Route:   route, Adapter: adapter, EngineLimit: 1000, Deltas: c.deltas, OnOutput: func() {}, Cache: c.cache,
	}
	if c.engineLimit > 0 {
		call.EngineLimit = c.engineLimit
	}
	call.Send = func(_ protocol.Kind, message []byte) error {
		event, err := protocol.DecodeEvent(message)
		c.data, c.deltas, c.progress = c.data+string(event.Data), append(c.deltas, event.Delta...), event.Progress
		return err
	}
	end := call.Run(t.Context(), []byte(c.body))
	if end.Outcome == protocol.OutcomeServed {
		c.data += string(sse.Event{Name: []byte(end.Event), Data: end.Body}.Append(end.Before))
	}
	return end
}

// seen leaves out the chunks that show nothing, and whose engine named a call.
func (c *client) seen() string {
	events := slices.DeleteFunc(strings.SplitAfter(c.data, "\n\n"), func(event string) bool {
		return strings.Contains(event, `"delta":{},"logprobs":null,"finish_reason":null`)
	})
	return strings.ReplaceAll(strings.Join(events, ""), "other-tool-", "chatcmpl-tool-")
}

func TestARecordedStreamThatIsCutAnywhereGivesTheSameBytes(t *testing.T) {
	events := recordedCalls(t)
	other := again(events)
	for _, path := range []string{"/v1/chat/completions", "/v1/messages", "/v1/responses"} {
		const body = `{"stream":true,"max_tokens":200}`
		cryptotest.SetGlobalRandom(t, 1) // a first worker draws the answer's id
		uncut := &client{path: path, body: body}
		if end := uncut.attempt(t, &tapeEngine{events: events}); end.Outcome != protocol.OutcomeServed || !strings.Contains(uncut.data, "get_weather") {
			t.Fatalf("%s: %s\n%s", path, end.Body, uncut.data)
		}
		want := uncut.seen()
		for cut := 1; cut < len(events)-3; cut++ {
			cryptotest.SetGlobalRandom(t, 1)
			c := &client{path: path, body: body}
			c.attempt(t, &tapeEngine{events: events[:cut]})
			if c.progress.PromptTokens != 330 || c.progress.OutputTokens >= cut {
				t.Errorf("%s after %d events: progress %+v", path, cut, c.progress)
			}
			named := strings.Count(c.data, "chatcmpl-tool-")
			c.attempt(t, &tapeEngine{events: other[:cut*7%(len(events)-3)]}) // before, at or after the first cut
			if end := c.attempt(t, &tapeEngine{events: other}); end.Outcome != protocol.OutcomeServed || c.seen() != want {
				t.Fatalf("%s after %d events: %s\n%s", path, cut, end.Body, c.data)
			}
			if kept := strings.Count(c.data, "chatcmpl-tool-"); kept < named {
				t.Errorf("%s after %d events: a call's id changed", path, cut)
			}
		}
	}
}

func TestARepeatThatDiffersReachesNoClient(t *testing.T) {
	events := recordedCalls(t)
	for _, change := range [][2]string{{`" note"`, `" memo"`}, {`" caf"`, `" tea"`}, {"write_file", "write_files"}, {`"today"`, `"later"`}} {
		c := &client{path: "/v1/messages", body: `{"stream":true}`}
		c.attempt(t, &tapeEngine{events: events[:80]})
		before, changed := c.data, strings.Replace(strings.Join(events, ""), change[0], change[1], 1)
		if end := c.attempt(t, &tapeEngine{events: []string{changed}}); end.Outcome != protocol.OutcomeUnsafe || c.data != before {
			t.Errorf("%s: %s, and the client got %q", change, end.Outcome, c.data[len(before):])
		}
	}
}

func TestACutBetweenTheFinishAndTheUsageLosesNoCount(t *testing.T) {
	const broken = `data: {"id`
	c := &client{path: "/v1/chat/completions", body: `{"stream":true}`}
	c.attempt(t, &tapeEngine{events: []string{chunk(`{"content":"a"}`, `,"prompt_token_ids":[9],"token_ids":[1]`), chunk(`{}`, `,"token_ids":[2],"finish_reason":"stop"`), broken}})
	idle, want := &tapeEngine{}, jsonedit.Value(`{"prompt_tokens":1,"total_tokens":3,"completion_tokens":2}`)
	if end := c.attempt(t, idle); idle.asked != nil || jsonedit.Value(end.Body).Get("usage") != want || strings.Count(c.data, "finish_reason") != 1 {
		t.Errorf("a plain answer ends with %s", end.Body)
	}

	c, events := &client{path: c.path, body: c.body}, recordedCalls(t)
	c.attempt(t, &tapeEngine{events: append(slices.Clone(events[:len(events)-3]), broken)})
	if end := c.attempt(t, &tapeEngine{events: events}); !strings.Contains(string(end.Body), `"reasoning_tokens":14`) || strings.Count(c.data, `"finish_reason":"tool_calls"`) != 1 {
		t.Errorf("one with reasoning ends with %s", end.Body)
	}
}

func chunk(delta, rest string) string {
	return fmt.Sprintf(`data: {"id":"1","choices":[{"index":0,"delta":%s%s}]}`+"\n\n", delta, rest)
}

func usageChunk(prompt, completion int) string {
	return fmt.Sprintf(`data: {"id":"1","choices":[],"usage":{"prompt_tokens":%d,"completion_tokens":%d}}`+"\n\n", prompt, completion)
}

func TestAClientThatSeesTokensGetsEachOnce(t *testing.T) {
	opening := chunk(`{"role":"assistant"}`, `,"prompt_token_ids":[9]`)
	c := &client{path: "/v1/chat/completions", body: `{"stream":true,"logprobs":true,"return_token_ids":true}`}
	c.attempt(t, &tapeEngine{events: []string{opening, chunk(`{"content":"a"}`, `,"token_ids":[1],"logprobs":{"content":["A"]}`), chunk(`{}`, `,"token_ids":[2],"logprobs":{"content":["B"]}`),
		chunk(`{"content":"bc"}`, `,"token_ids":[3],"logprobs":{"content":["C"]}`)}})
	before := len(c.data)
	c.attempt(t, &tapeEngine{events: []string{opening, chunk(`{"content":"a"}`, `,"token_ids":[1],"logprobs":{"content":["A"]}`),
		chunk(`{"content":"bcd"}`, `,"token_ids":[2,3,4],"logprobs":{"content":["B","C","D"]}`)}})
	if want := chunk(`{"content":"d"}`, `,"token_ids":[4],"logprobs":{"content":["D"]}`); c.data[before:] != want {
		t.Errorf("got %s", c.data[before:])
	}
}

func TestAnAnswerThatOutgrowsASmallerEngineDoesNotPassForFinished(t *testing.T) {
	start := []string{chunk(`{"role":"assistant"}`, ""), chunk(`{"content":"a"}`, "")}
	for name, c := range map[string]struct {
		budget, finish string
		want           protocol.Outcome
	}{
		"it ends by itself":        {"500", "stop", protocol.OutcomeServed},
		"it spends its own budget": {"9", "length", protocol.OutcomeServed},
		"it meets the lower limit": {"500", "length", protocol.OutcomeUnsafe},
	} {
		sofar := &client{path: "/v1/chat/completions", body: `{"stream":true,"max_tokens":` + c.budget + `}`}
		sofar.attempt(t, &tapeEngine{events: start})
		smaller := &tapeEngine{events: append(start, chunk(`{"content":"b"}`, ""), chunk(`{}`, `,"finish_reason":"`+c.finish+`"`), usageChunk(330, 9))}
		sofar.engineLimit = 339
		if end := sofar.attempt(t, smaller); end.Outcome != c.want || smaller.asked.Get("max_tokens") != "9" || strings.Contains(sofar.data, "finish_reason") != (c.want == protocol.OutcomeServed) {
			t.Errorf("%s: %s after %s\n%s", name, end.Outcome, smaller.asked.Bytes(), sofar.data)
		}
	}
}

func TestACutMessageKeepsTheCacheFiguresThatItBeganWith(t *testing.T) {
	opening := strings.Replace(chunk(`{"role":"assistant"}`, ""), `"choices"`, `"usage":{"prompt_tokens":330,"completion_tokens":0,"prompt_tokens_details":{"cached_tokens":300}},"choices"`, 1)
	word := chunk(`{"content":"a"}`, "")
	c := &client{path: "/v1/messages", body: `{"stream":true}`}
	c.attempt(t, &tapeEngine{events: []string{opening, word}})
	c.attempt(t, &tapeEngine{events: []string{word, chunk(`{}`, `,"finish_reason":"stop"`), usageChunk(330, 2)}})
	if strings.Count(c.data, `"cache_read_input_tokens":300,"input_tokens":30,`) != 2 {
		t.Error(c.data)
	}
}
