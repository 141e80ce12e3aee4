package prefix

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/jsonedit"
)

const (
	chat       = protocol.DialectChat
	completion = protocol.DialectCompletion
	responses  = protocol.DialectResponses
	messages   = protocol.DialectMessages
)

// parse reads JSON in which ~ stands for a text of several blocks.
func parse(t testing.TB, text string) *jsonedit.Object {
	t.Helper()
	body, err := jsonedit.Parse([]byte(strings.ReplaceAll(text, "~", strings.Repeat("word ", 100))))
	if err != nil {
		t.Fatal(err)
	}
	return body
}

func TestOnlyWhatTheEngineRendersChangesAChain(t *testing.T) {
	for _, c := range []struct {
		name    string
		dialect protocol.Dialect
		a, b    string
		same    bool
	}{
		{"layout", chat, `{"messages":[{"role":"user","content":"~"}]}`, `{"seed": 1, "messages": [ {"content": "~", "role": "user"} ]}`, true},
		{"parts", chat, `{"messages":[{"role":"user","content":"~~"}]}`, `{"messages":[{"role":"user","content":[{"type":"text","text":"~"},{"type":"text","text":"~"}]}]}`, true},
		{"escapes", completion, `{"prompt":"é🚀/\n\"~"}`, `{"prompt":"\u00e9\ud83d\ude80\/\u000a\u0022~"}`, true},
		{"id layout", completion, `{"prompt":[1,22,333]}`, `{"prompt":[ [1, 22, 333] ]}`, true},
		{"tool layout", chat, `{"tools":[{"a":[1,2],"b":{"c":"x\\","d":null}}]}`, `{"tools":[{"b": {"d": null, "c": "x\\"}, "a": [1, 2]}]}`, true},
		{"cache hints", messages, `{"system":[{"type":"text","text":"~","cache_control":{}}]}`, `{"system":"~"}`, true},
		{"role", chat, `{"messages":[{"role":"user","content":"~"}]}`, `{"messages":[{"role":"tool","content":"~"}]}`, false},
		{"salt", completion, `{"prompt":"~"}`, `{"prompt":"~","cache_salt":"s"}`, false},
		{"adapter", completion, `{"prompt":"~","lora_path":"a"}`, `{"prompt":"~","lora_path":"b"}`, false},
		{"ids", completion, `{"prompt":[1,23]}`, `{"prompt":[12,3]}`, false},
		{"tool values", chat, `{"tools":[{"a":1,"b":2}]}`, `{"tools":[{"a":2,"b":1}]}`, false},
		{"tool lists", chat, `{"tools":[{"a":[1,2]}]}`, `{"tools":[{"a":[2,1]}]}`, false},
		{"image", chat, `{"messages":[{"role":"user","content":[{"type":"image_url","image_url":{"url":"~a"}}]}]}`, `{"messages":[{"role":"user","content":[{"type":"image_url","image_url":{"url":"~b"}}]}]}`, false},
		{"tool result", messages, `{"messages":[{"role":"user","content":[{"type":"tool_result","content":[{"type":"text","text":"a"}]}]}]}`, `{"messages":[{"role":"user","content":[{"type":"tool_result","content":[{"type":"text","text":"b"}]}]}]}`, false},
	} {
		a, b := Read("m", c.dialect, parse(t, c.a)), Read("m", c.dialect, parse(t, c.b))
		if same := a.Sum() == b.Sum() && slices.Equal(a.Blocks, b.Blocks); same != c.same || a.Bytes == 0 {
			t.Errorf("%s: same is %t, with %d bytes", c.name, same, a.Bytes)
		}
	}
	if body := parse(t, `{"prompt":"~"}`); Read("m", completion, body).Blocks[0] == Read("adapter", completion, body).Blocks[0] {
		t.Error("two models share a block")
	}
}

func TestIDsAndImagesAreCountedInTokens(t *testing.T) {
	ids := Read("m", completion, parse(t, fmt.Sprintf(`{"prompt":[%s7]}`, strings.Repeat("123456,", 99))))
	image := Read("m", responses, parse(t, `{"input":[{"type":"input_image","image_url":"~~~~~~~~~~~~"}]}`))
	if got := fmt.Sprint(ids.Counted, ids.TextBytes(), image.Counted, image.TextBytes()); got != "100 0 1000 0" {
		t.Errorf("counted tokens and bytes of text: %s", got)
	}
}

func TestAnAnswerIsTheNextTurnsPrefix(t *testing.T) {
	const (
		user      = `{"role":"user","content":"~"}`
		withTools = `{"role":"assistant","content":"é~","tool_calls":[{"id":"1","type":"function","function":{"name":"f","arguments":"{\"a\":\"~\"}"}}]}`
		output    = `{"type":"message","id":"1","role":"assistant","content":[{"type":"output_text","text":"~"}]}`
		call      = `{"type":"function_call","name":"f","arguments":"~"}`
	)
	choice := func(a *Answer, piece *jsonedit.Object) { a.Choice(piece) }
	for name, c := range map[string]struct {
		dialect protocol.Dialect
		request string
		take    func(*Answer, *jsonedit.Object)
		pieces  []string
		next    string
	}{
		"chat": {chat, `{"messages":[` + user + `]}`, (*Answer).Reply, []string{`{"choices":[{"message":` + withTools + `}]}`}, `{"messages":[` + user + `,` + withTools + `]}`},
		"chat stream": {chat, `{"messages":[` + user + `]}`, choice, []string{
			`{"delta":{"role":"assistant","content":"\u00e9"}}`, `{"delta":{"content":"~"}}`,
			`{"delta":{"tool_calls":[{"index":0,"id":"1","function":{"name":"f","arguments":"{\"a\":"}}]}}`,
			`{"delta":{"tool_calls":[{"index":0,"function":{"arguments":"\"~\"}"}}]}}`,
		}, `{"messages":[` + user + `,` + withTools + `]}`},
		"reasoning": {chat, `{"messages":[` + user + `]}`, choice, []string{`{"delta":{"reasoning":"hm"}}`, `{"delta":{"content":"~"}}`}, `{"messages":[` + user + `,{"role":"assistant"}]}`},
		"text":      {completion, `{"prompt":"~"}`, choice, []string{`{"text":"a"}`, `{"text":"~"}`}, `{"prompt":"~a~"}`},
		"ids":       {completion, `{"prompt":[1,2]}`, choice, []string{`{"text":"a","token_ids":[3,4]}`}, `{"prompt":[1,2,3,4]}`},
		"response":  {responses, `{"input":"~"}`, (*Answer).Reply, []string{`{"output":[` + output + `,` + call + `]}`}, `{"input":[` + user + `,{"role":"assistant","content":"~"},` + call + `]}`},
		"response stream": {responses, `{"input":"~"}`, (*Answer).Event, []string{
			`{"type":"response.output_text.delta","delta":"~"}`, `{"type":"response.output_item.done","item":` + output + `}`,
		}, `{"input":[` + user + `,` + output + `]}`},
		"message": {messages, `{"messages":[` + user + `]}`, (*Answer).Reply, []string{`{"content":[{"type":"tool_use","name":"f","input":{"a":1,"b":"~"}}]}`},
			`{"messages":[` + user + `,{"role":"assistant","content":[{"type":"tool_use","name":"f","input":{"b":"~","a":1}}]}]}`},
		"message stream": {messages, `{"messages":[` + user + `]}`, (*Answer).Event, []string{
			`{"type":"content_block_start","content_block":{"type":"text","text":""}}`, `{"type":"content_block_delta","delta":{"type":"text_delta","text":"~"}}`,
		}, `{"messages":[` + user + `,{"role":"assistant","content":"~"}]}`},
	} {
		chain := Read("m", c.dialect, parse(t, c.request))
		answer := chain.Answer(c.dialect)
		for _, piece := range c.pieces {
			c.take(answer, parse(t, piece))
		}
		if next := Read("m", c.dialect, parse(t, c.next)); chain.Sum() != next.Sum() || !slices.Equal(chain.Blocks, next.Blocks) {
			t.Errorf("%s: the answered chain has %d bytes and the next turn %d, and they differ", name, chain.Bytes, next.Bytes)
		}
	}
}

func FuzzAChainIsCutAtItsSpans(f *testing.F) {
	for _, seed := range []string{
		`{"prompt":"\ud83d\u12"}`, `{"prompt":[[],[[1]],-1,true]}`, `{"tools":[{]},[,}],"input":x}`,
		`{"messages":[{"content":{"content":{"content":{"content":{"content":{"content":[1]}}}}}}]}`, `{"prompt":"` + strings.Repeat("x", 40000) + `"}`,
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		body, err := jsonedit.Parse([]byte(text))
		if err != nil {
			return
		}
		for _, dialect := range []protocol.Dialect{chat, completion, responses} {
			c := Read("m", dialect, body)
			c.Answer(dialect).Reply(body)
			if Span(len(c.Blocks)) > c.Bytes || Span(len(c.Blocks)+1) <= c.Bytes || c.TextBytes() < 0 {
				t.Errorf("%d blocks and %d counted tokens in %d bytes", len(c.Blocks), c.Counted, c.Bytes)
			}
		}
	})
}

func BenchmarkRead(b *testing.B) {
	for name, prompt := range map[string]string{
		"code":            `"` + strings.Repeat(`\tif x == \"abc\" { return nil }\n`, 480) + `"`,
		"escaped Chinese": `"` + strings.Repeat(`\u4e2d\u6587`, 1400) + `"`,
		"ids":             `[` + strings.Repeat(`12345,`, 4000) + `1]`,
	} {
		body := parse(b, `{"prompt":`+prompt+`}`)
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				Read("m", completion, body)
			}
		})
	}
}
