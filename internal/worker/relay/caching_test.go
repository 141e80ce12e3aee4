package relay

import (
	"fmt"
	"strings"
	"testing"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/protocol/prefix"
	"flotilla/internal/worker/cache"
	"flotilla/internal/worker/engine"
)

// long spells out ~, which stands for a text of several blocks.
func long(text string) string { return strings.ReplaceAll(text, "~", strings.Repeat("word ", 100)) }

// held returns how many blocks of a request the cache tells a router of, and how many there are.
func held(t *testing.T, c *cache.Cache, path, request string) (blocks, of int) {
	body, err := jsonedit.Parse([]byte(long(request)))
	if err != nil {
		t.Fatal(err)
	}
	route, _, _ := protocol.FindRoute(path)
	chain, index := prefix.Read(prefix.Scope("", ""), route.Dialect, body), prefix.NewIndex(0)
	index.Apply(c.Feed("another router", nil).Next().Entries, 0)
	return index.Match(chain.Blocks).Blocks, len(chain.Blocks)
}

const question = `{"role":"user","content":"~"}`

// nextTurns has the question and the answer of twoCalls, with the arguments as a client spells them.
var nextTurns = map[string]string{
	"/v1/chat/completions": `{"messages":[` + question + `,{"role":"assistant","content":"é~~","tool_calls":[` +
		`{"function":{"name":"f","arguments":"{\"b\":1,\"a\":\"ü~\"}"}},{"function":{"name":"g","arguments":"{\"c\":\"~\"}"}}]}]}`,
	"/v1/messages": `{"messages":[` + question + `,{"role":"assistant","content":[{"type":"text","text":"é~~"},` +
		`{"type":"tool_use","name":"f","input":{"b":1,"a":"ü~"}},{"type":"tool_use","name":"g","input":{"c":"~"}}]}]}`,
	"/v1/responses": `{"input":[` + question + `,{"role":"assistant","content":"é~~"},` +
		`{"type":"function_call","name":"f","arguments":"{\"b\":1,\"a\":\"ü~\"}"},{"type":"function_call","name":"g","arguments":"{\"c\":\"~\"}"}]}`,
}

func twoCalls() (events []string) {
	for _, delta := range []string{
		`{"role":"assistant"}`, `{"content":"\u00e9~"}`, `{"content":"~"}`,
		`{"tool_calls":[{"index":0,"id":"1","function":{"name":"f","arguments":"{\"a\": \"\\u00"}}]}`,
		`{"tool_calls":[{"index":0,"function":{"arguments":"fc~\", \"b\": 1}"}}]}`,
		`{"tool_calls":[{"index":1,"id":"2","function":{"name":"g"}}]}`, `{"tool_calls":[{"index":1,"function":{"arguments":"{\"c\": \"~\"}"}}]}`,
	} {
		events = append(events, chunk(long(delta), ""))
	}
	return append(events, chunk("{}", `,"finish_reason":"tool_calls"`), usageChunk(330, 8))
}

func TestTheWorkerThatFinishesAnAnswerHoldsTheNextTurn(t *testing.T) {
	events := twoCalls()
	for path, next := range nextTurns {
		for cut := range len(events) - 1 {
			c := &client{path: path, body: long(`{"stream":true,"messages":[` + question + `],"input":[` + question + `]}`)}
			if cut > 0 {
				c.attempt(t, &tapeEngine{events: events[:cut]})
			}
			c.cache = cache.New()
			if end := c.attempt(t, &tapeEngine{events: events}); end.Outcome != protocol.OutcomeServed {
				t.Fatalf("%s after %d events: %s", path, cut, end.Body)
			}
			if blocks, of := held(t, c.cache, path, next); blocks != of {
				t.Errorf("%s after %d events: %d blocks of %d", path, cut, blocks, of)
			}
		}
	}
}

func TestACutAnswerToTokenIDsIsHeldWithEachIDOnce(t *testing.T) {
	const path = "/v1/completions"
	piece := func(text, id, rest string) string {
		return `data: {"id":"1","choices":[{"index":0,"text":"` + text + `","token_ids":[` + strings.Repeat(id+",", 49) + id + `]` + rest + "}]}\n\n"
	}
	events := []string{piece("a", "7", `,"prompt_token_ids":[1,2]`), piece("b", "8", ""), piece("c", "9", `,"finish_reason":"stop"`), usageChunk(2, 150)}
	for cut := 1; cut < 3; cut++ {
		c := &client{path: path, body: `{"stream":true,"prompt":[1,2],"max_tokens":200,"return_token_ids":true}`}
		c.attempt(t, completesWithIDs{&tapeEngine{events: events[:cut]}})
		c.cache = cache.New()
		end := c.attempt(t, completesWithIDs{&tapeEngine{events: events}})
		if blocks, of := held(t, c.cache, path, `{"prompt":[1,2`+strings.Repeat(",7", 50)+strings.Repeat(",8", 50)+strings.Repeat(",9", 50)+`]}`); blocks != of {
			t.Errorf("after %d events: %d blocks of %d, and %s %s", cut, blocks, of, end.Outcome, end.Body)
		}
	}
}

type completesWithIDs struct{ *tapeEngine }

func (completesWithIDs) Traits() engine.Traits {
	return engine.Traits{ClampsAtLimit: true, StreamsIDs: map[protocol.Dialect]bool{protocol.DialectCompletion: true}}
}

func TestAnAnswerIsHeldUpToItsReasoning(t *testing.T) {
	events := []string{chunk(`{"reasoning":"hm"}`, ""), chunk(long(`{"content":"~"}`), ""), chunk("{}", `,"finish_reason":"stop"`), usageChunk(330, 3)}
	for path := range nextTurns {
		for cut := range 3 {
			c := &client{path: path, body: `{"stream":true,"messages":[{"role":"user","content":"Hi"}],"input":"Hi"}`}
			if cut > 0 {
				c.attempt(t, &tapeEngine{events: events[:cut]})
			}
			c.cache = cache.New()
			end := c.attempt(t, &tapeEngine{events: events})
			const turns = `[{"role":"user","content":"Hi"},{"role":"assistant","content":"~"}]`
			if blocks, _ := held(t, c.cache, path, `{"messages":`+turns+`,"input":`+turns+`}`); blocks != 0 || end.Cached == nil {
				t.Errorf("%s after %d events: %d blocks, and %s", path, cut, blocks, end.Outcome)
			}
		}
	}
}

func TestAWorkerThatOnlyClosesAnAnswerHoldsNothingOfIt(t *testing.T) {
	const path = "/v1/chat/completions"
	c := &client{path: path, body: long(`{"stream":true,"messages":[` + question + `]}`)}
	c.attempt(t, &tapeEngine{events: []string{chunk(`{"content":"a"}`, `,"prompt_token_ids":[9],"token_ids":[1]`), chunk(`{}`, `,"token_ids":[2],"finish_reason":"stop"`), `data: {"id`}})
	c.cache = cache.New()
	end := c.attempt(t, &tapeEngine{})
	if blocks, _ := held(t, c.cache, path, c.body); blocks != 0 || end.Outcome != protocol.OutcomeServed {
		t.Errorf("%d blocks, and %s", blocks, end.Outcome)
	}
}

// ownRoutes translates nothing.
type ownRoutes struct{ *tapeEngine }

func (ownRoutes) Traits() engine.Traits { return engine.Traits{ClampsAtLimit: true} }

func TestAStreamOfAnEnginesOwnRouteIsHeld(t *testing.T) {
	const (
		start    = `{"type":"content_block_start","index":%d,"content_block":{"type":"tool_use","id":"1","name":%q,"input":{}}}`
		fragment = `{"type":"content_block_delta","index":%d,"delta":{"type":"input_json_delta","partial_json":%q}}`
		finished = `"meta_info":{"finish_reason":{"type":"length"},"prompt_tokens":100,"completion_tokens":100}}`
	)
	ids := strings.Repeat("7,", 99) + "7"
	for name, c := range map[string]struct {
		path, request, next string
		events              []string
	}{
		"calls": {"/v1/messages", `"messages":[` + question + `]`, nextTurns["/v1/messages"], []string{
			`{"type":"content_block_start","index":0,"content_block":{"type":"text","text":""}}`, `{"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"é~~"}}`,
			fmt.Sprintf(start, 1, "f"), fmt.Sprintf(fragment, 1, `{"a": "\u00`), fmt.Sprintf(fragment, 1, `fc~", "b": 1}`),
			fmt.Sprintf(start, 2, "g"), fmt.Sprintf(fragment, 2, `{"c": "~"}`), `{"type":"message_stop"}`,
		}},
		"SGLang's text": {"/generate", `"text":"~"`, `{"text":"~a~"}`, []string{`{"text":"a","meta_info":{}}`, `{"text":"a~",` + finished}},
		"SGLang's ids":  {"/generate", `"input_ids":[1,2]`, `{"input_ids":[1,2,` + ids + `]}`, []string{`{"output_ids":[7],"meta_info":{}}`, `{"output_ids":[` + ids + `],` + finished}},
		"a completion's ids": {"/v1/completions", `"prompt":[1,2]`, `{"prompt":[1,2,` + ids + `]}`, []string{
			`{"choices":[{"text":"a","token_ids":[` + ids + `],"finish_reason":"length"}]}`,
		}},
	} {
		agent := &client{path: c.path, body: long(`{"stream":true,` + c.request + `}`), cache: cache.New()}
		end := agent.attempt(t, ownRoutes{&tapeEngine{events: []string{long("data: " + strings.Join(c.events, "\n\ndata: ") + "\n\n")}}})
		if blocks, of := held(t, agent.cache, c.path, c.next); blocks != of {
			t.Errorf("%s: %d blocks of %d after %s %s", name, blocks, of, end.Outcome, end.Body)
		}
	}
}
