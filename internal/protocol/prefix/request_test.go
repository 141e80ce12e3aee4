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

func withSchema(schema string) string {
	return `{"tools":[{"type":"function","function":{"name":"f","parameters":` + schema + `}}]}`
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
		{"tool layout", chat, withSchema(`{"a":[1,2],"b":{"c":"x\\<","d":null}}`), withSchema(`{"b": {"d": null, "c": "x\\\u003c"}, "a": [1, 2]}`), true},
		{"cache hints", messages, `{"system":[{"type":"text","text":"~","cache_control":{}}]}`, `{"system":"~"}`, true},
		{"role", chat, `{"messages":[{"role":"user","content":"~"}]}`, `{"messages":[{"role":"tool","content":"~"}]}`, false},
		{"salt", completion, `{"prompt":"~"}`, `{"prompt":"~","cache_salt":"s"}`, false},
		{"adapter", completion, `{"prompt":"~","lora_path":"a"}`, `{"prompt":"~","lora_path":"b"}`, false},
		{"ids", completion, `{"prompt":[1,23]}`, `{"prompt":[12,3]}`, false},
		{"tool values", chat, withSchema(`{"a":1,"b":2}`), withSchema(`{"a":2,"b":1}`), false},
		{"tool lists", chat, withSchema(`{"a":[1,2]}`), withSchema(`{"a":[2,1]}`), false},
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
	image := Read("m", responses, parse(t, `{"input":[{"role":"user","content":[{"type":"input_image","image_url":"~~~~~~~~~~~~"}]}]}`))
	if got := fmt.Sprint(ids.Counted, ids.TextBytes(), image.Counted, image.TextBytes(), ids.HasMedia, image.HasMedia); got != "100 0 1000 6 false true" { // those of the role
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
	for name, c := range map[string]struct {
		dialect protocol.Dialect
		request string
		take    func(*Answer, *jsonedit.Object)
		pieces  []string
		next    string
	}{
		"chat":      {chat, `{"messages":[` + user + `]}`, (*Answer).Reply, []string{`{"choices":[{"message":` + withTools + `}]}`}, `{"messages":[` + user + `,` + withTools + `]}`},
		"reasoning": {chat, `{"messages":[` + user + `]}`, (*Answer).Reply, []string{`{"choices":[{"message":{"reasoning":"hm","content":"~"}}]}`}, `{"messages":[` + user + `]}`},
		"text":      {completion, `{"prompt":"~"}`, (*Answer).Reply, []string{`{"choices":[{"text":"a~"}]}`}, `{"prompt":"~a~"}`},
		"ids":       {completion, `{"prompt":[1,2]}`, (*Answer).Reply, []string{`{"choices":[{"text":"a","token_ids":[3,4]}]}`}, `{"prompt":[1,2,3,4]}`},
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
		answer.End()
		if next := Read("m", c.dialect, parse(t, c.next)); chain.Sum() != next.Sum() || !slices.Equal(chain.Blocks, next.Blocks) {
			t.Errorf("%s: the answered chain has %d bytes and the next turn %d, and they differ", name, chain.Bytes, next.Bytes)
		}
	}
}

func FuzzAChainIsCutAtItsSpans(f *testing.F) {
	for _, seed := range []string{
		`{"prompt":"\ud83d\u12"}`, `{"prompt":[[],[[1]],-1,true]}`, `{"tools":[{]},[,}],"input":x}`,
		`{"messages":[{"content":{"content":{"content":{"content":{"content":{"content":[1]}}}}}}]}`, `{"prompt":"` + strings.Repeat("x", 40000) + `"}`,
		`{"system":"x-anthropic-billing-header: a=1;;","messages":[{"function":{"arguments":"\"\\"}},{"type":"image","source":{"data":"data:"}}]}`,
		`{"tools":[{"type":"namespace","name":"n","tools":[{"input_schema":1}]}],"input":[{"type":"custom_tool_call","input":""}]}`,
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		body, err := jsonedit.Parse([]byte(text))
		if err != nil {
			return
		}
		for _, dialect := range []protocol.Dialect{chat, completion, responses, messages} {
			c := Read("m", dialect, body)
			answer := c.Answer(dialect)
			answer.Reply(body)
			answer.Event(body)
			answer.End()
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

// BenchmarkReadAgent reads a coding agent's conversation: 20 tools, and 30 calls with their results.
func BenchmarkReadAgent(b *testing.B) {
	const (
		code     = `\tif x == \"abc\" { return nil }\n`
		property = `"path":{"type":"string","description":"The absolute path of the file"},`
	)
	about := `"name":"edit","description":"` + strings.Repeat(`- Read a file before you edit it, and keep its indentation as it is.\n`, 25) + `",`
	schema := `{"type":"object","properties":{` + strings.Repeat(property, 4) + `"all":{"type":"boolean"}},"required":["path"]}`
	input, result := `{"path":"/src/main.go","text":"`+strings.Repeat(code, 15)+`"}`, `"`+strings.Repeat(code, 80)+`"`
	arguments := string(jsonedit.String(input))
	for dialect, c := range map[protocol.Dialect]struct{ tool, field, turn string }{
		chat: {`{"type":"function","function":{` + about + `"parameters":` + schema + `}}`, "messages",
			`{"role":"assistant","content":"~","tool_calls":[{"id":"1","type":"function","function":{"name":"edit","arguments":` + arguments + `}}]},{"role":"tool","tool_call_id":"1","content":` + result + `}`},
		messages: {`{` + about + `"input_schema":` + schema + `}`, "messages",
			`{"role":"assistant","content":[{"type":"text","text":"~"},{"type":"tool_use","id":"1","name":"edit","input":` + input + `}]},{"role":"user","content":[{"type":"tool_result","tool_use_id":"1","content":` + result + `}]}`},
		responses: {`{"type":"function",` + about + `"parameters":` + schema + `}`, "input",
			`{"role":"assistant","content":[{"type":"output_text","text":"~"}]},{"type":"function_call","call_id":"1","name":"edit","arguments":` + arguments + `},{"type":"function_call_output","call_id":"1","output":` + result + `}`},
	} {
		body := parse(b, `{"tools":[`+strings.Repeat(c.tool+",", 19)+c.tool+`],"`+c.field+`":[`+strings.Repeat(c.turn+",", 29)+c.turn+`]}`)
		b.Run(string(dialect), func(b *testing.B) {
			b.SetBytes(int64(len(body.Bytes())))
			for b.Loop() {
				Read("m", dialect, body)
			}
		})
	}
}
