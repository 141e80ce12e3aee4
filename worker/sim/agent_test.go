package sim

import (
	"encoding/json"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"unicode/utf8"

	"github.com/tidwall/gjson"
)

const (
	noteSchema = `{"type":"object","properties":{"path":{"type":"string"},"tags":{"type":"array","items":{"type":"string"}}}}`
	twoTools   = `"tools":[{"type":"function","function":{"name":"note","parameters":` + noteSchema + `}},{"type":"function","function":{"name":"rest"}}]`
	thinking   = `"reasoning_effort":"low"`
	withIDs    = `"return_token_ids":true`
	noteFormat = `"response_format":{"type":"json_schema","json_schema":{"name":"note","schema":` + noteSchema + `}}`
)

// agentRequests has fields of a chat, and the calls and finish that they lead to.
var agentRequests = []struct {
	fields string
	calls  int
	finish string
}{
	{thinking, 0, "stop"},
	{twoTools + "," + thinking, 2, "tool_calls"},
	{twoTools + `,"parallel_tool_calls":false,"stop":"NEVER SEEN"`, 1, "tool_calls"},
	{twoTools + `,"tool_choice":"none"`, 0, "stop"},
	{twoTools + `,"tool_choice":"required","seed":5`, 2, "tool_calls"},
	{twoTools + `,"tool_choice":{"type":"function","function":{"name":"note"}},` + thinking, 1, "stop"},
	{noteFormat + "," + thinking, 0, "stop"},
	{`"structured_outputs":{"json":` + noteSchema + `}`, 0, "stop"},
	{`"presence_penalty":1.5`, 0, "stop"},
}

func ids(tokens ...[]int64) []byte {
	list, _ := json.Marshal(slices.Concat(tokens...))
	return list
}

func TestCarriedOutputGivesTheUncutAnswerFromAnyCut(t *testing.T) {
	first, second := start(t, Config{Instant: true}), start(t, Config{Instant: true, NumSpeculativeTokens: 2})
	const counts = "usage.[prompt_tokens,completion_tokens,completion_tokens_details.reasoning_tokens]"
	for _, r := range agentRequests {
		whole := first.ok(chatPath, `{%s,%s,%s}`, hello, r.fields, withIDs)
		want := whole.answer(0)
		if len(want.calls) != r.calls || want.finish != r.finish || (want.reasoning != "") != strings.Contains(r.fields, thinking) {
			t.Errorf("%s: %+v", r.fields, want)
		}
		for cut := range len(want.tokens) + 1 {
			got := second.ok(chatPath, `{%s,%s,%s,"stream":true,"stream_options":{"include_usage":true},"kv_transfer_params":{"flotilla_output_ids":%s}}`,
				hello, r.fields, withIDs, ids(want.tokens[:cut]))
			events := got.events()
			if usage := gjson.Get(events[len(events)-2], counts).Raw; !reflect.DeepEqual(got.answer(0), want) || usage != whole.get(counts).Raw {
				t.Fatalf("%s after %d tokens: %+v with %s\nwant %+v", r.fields, cut, got.answer(0), usage, want)
			}
			if atOnce := gjson.Get(events[1], "choices.0.token_ids.#").Int(); int(atOnce) < cut {
				t.Fatalf("%d of %d carried tokens came at once", atOnce, cut)
			}
		}
	}
}

func TestALongerPromptContinuesProseButNotACallAGrammarOrAPenalty(t *testing.T) {
	c := start(t, Config{Instant: true})
	for fields, survives := range map[string]bool{thinking: true, twoTools: false, noteFormat: false, `"presence_penalty":1`: false} {
		request := hello + "," + fields + "," + withIDs + `,"stream":true`
		want, wrong := c.ok(chatPath, `{%s}`, request).answer(0), 0
		for cut := 1; cut < len(want.tokens)-1; cut++ {
			sent := c.ok(chatPath, `{%s,"max_tokens":%d}`, request, cut).answer(0)
			rest := c.ok(chatPath, `{%s,"kv_transfer_params":{"prompt_token_ids":%s}}`, request, ids(sent.prompt, sent.tokens)).answer(0)
			if sent.reasoning+rest.reasoning != want.reasoning || sent.text+rest.text != want.text {
				wrong++
			}
		}
		if (wrong == 0) != survives {
			t.Errorf("%s: %d of %d cuts go wrong", fields, wrong, len(want.tokens))
		}
	}
}

func TestASampledAnswerDiffersEachTimeAndGoesOnFromAnyStart(t *testing.T) {
	c := start(t, Config{Instant: true})
	const request = `{` + hello + "," + twoTools + "," + thinking + "," + withIDs + `,"temperature":1,"kv_transfer_params":{"flotilla_output_ids":%s}}`
	first := c.ok(chatPath, request, "[]").answer(0)
	if again := c.ok(chatPath, request, "[]").answer(0); slices.Equal(again.tokens, first.tokens) {
		t.Errorf("twice %+v", first)
	}
	for cut := range first.tokens {
		got := c.ok(chatPath, request, ids(first.tokens[:cut])).answer(0)
		if len(got.calls) != 2 || !slices.Equal(got.tokens[:cut], first.tokens[:cut]) || !gjson.Valid(got.calls[0][4:]) || !gjson.Valid(got.calls[1][4:]) {
			t.Fatalf("after %d tokens: %+v", cut, got)
		}
	}
}

func TestOutputFitsItsSchema(t *testing.T) {
	c := start(t, Config{Instant: true})
	for schema, pattern := range map[string]string{
		`{"type":"string"}`:                                              `".*[^ -~]"`,
		`{"type":"string","minLength":2,"maxLength":3}`:                  `".{2,3}"`,
		`{"type":"integer","minimum":-3,"maximum":-1}`:                   `-[123]`,
		`{"type":"number","minimum":0.25,"maximum":0.5}`:                 `0\.25`,
		`{"type":["boolean","null"]}`:                                    `true|false|null`,
		`{"anyOf":[{"const":[1]},{"enum":["a",2]}]}`:                     `\[1\]|"a"|2`,
		`{"type":"array","minItems":3,"maxItems":3,"items":{"const":0}}`: `\[0, 0, 0\]`,
		`{"$ref":"#/$defs/n","$defs":{"n":{"type":"object","required":["id"],"properties":{"id":{"const":1},"next":{"$ref":"#/$defs/n"}}}}}`: `(\{"id": 1, "next": )+\{"id": 1\}+`,
	} {
		for i := range 20 {
			got := c.ok(completionPath, `{"prompt":"%d","max_tokens":200,"structured_outputs":{"json":%q}}`, i, schema).answer(0).text
			if !regexp.MustCompile(`^(`+pattern+`)$`).MatchString(got) || !gjson.Valid(got) || !utf8.ValidString(got) {
				t.Fatalf("%s gave %s", schema, got)
			}
		}
	}
	const endless = `{"required":["a","b"],"properties":{"a":{"$ref":"#"},"b":{"$ref":"#"}}}`
	if got := c.ok(chatPath, `{%s,"structured_outputs":{"json":%s}}`, hello, endless).answer(0); got.finish != "length" {
		t.Errorf("a schema that nothing fits ended with %q", got.finish)
	}
}

func TestEveryDialectGivesTheAnswerOfTheSameChat(t *testing.T) {
	c := start(t, Config{Instant: true})
	const called = `{"role":"assistant","tool_calls":[{"function":{"name":"rest","arguments":"{}"}}]},{"role":"tool","content":"Done"}`
	chat := c.ok(chatPath, `{"messages":[{"role":"system","content":"Be brief"},{"role":"user","content":"Hello"},%s,{"role":"user","content":"Next"}],%s,%s}`, called, twoTools, thinking)
	want := chat.get("[choices.0.message.reasoning,choices.0.message.content,choices.0.message.tool_calls.#.function.name,usage.completion_tokens]").Raw

	const message = `{"system":"Be brief","max_tokens":500,"thinking":{"type":"enabled","budget_tokens":100},"messages":[{"role":"user","content":"Hello"},
		{"role":"assistant","content":[{"type":"tool_use","name":"rest","input":{}}]},
		{"role":"user","content":[{"type":"tool_result","content":"Done"},{"type":"text","text":"Next"}]}],
		"tools":[{"name":"note","input_schema":` + noteSchema + `},{"name":"rest"}]}`
	const response = `{"instructions":"Be brief","reasoning":{"effort":"low"},"input":[{"role":"user","content":"Hello"},
		{"type":"function_call","name":"rest","arguments":"{}"},{"type":"function_call_output","output":"Done"},{"role":"user","content":[{"text":"Next"}]}],
		"tools":[{"type":"function","name":"note","parameters":` + noteSchema + `},{"type":"function","name":"rest"}]}`
	for _, got := range []gjson.Result{
		c.ok("/v1/messages", message).get("[content.0.thinking,content.1.text,content.#.name,usage.output_tokens]"),
		c.ok("/v1/responses", response).get("[output.0.content.0.text,output.1.content.0.text,output.#.name,usage.output_tokens]"),
	} {
		if got.Raw != want {
			t.Errorf("got  %s\nwant %s", got.Raw, want)
		}
	}
	if got, want := c.ok("/v1/messages/count_tokens", message).get("input_tokens").Int(), chat.get("usage.prompt_tokens").Int(); got != want {
		t.Errorf("counted %d tokens, want %d", got, want)
	}
	if got := c.ok(chatPath, `{"messages":[%s],%s}`, called, twoTools).answer(0); len(got.calls) > 0 || got.text == "" {
		t.Errorf("after a tool's result: %+v", got)
	}
}

func TestCarriedOutputCostsNoStepsAndNeedsThePlugin(t *testing.T) {
	const request = `{"prompt":"Hello","max_tokens":5,"ignore_eos":true,` + withIDs + `,"kv_transfer_params":{"flotilla_output_ids":[100,101]}%s}`
	for i, config := range []Config{{}, {DisablePlugin: true}, {Frontend: rust}} {
		synctest.Test(t, func(t *testing.T) {
			c := start(t, config)
			got := c.ok(completionPath, request, "").answer(0)
			if strings.HasPrefix(fmt.Sprint(got.tokens), "[100 101 ") != (i == 0) || len(got.tokens) != 5 {
				t.Errorf("%+v: %v", config, got.tokens)
			}
			if i > 0 {
				return
			}
			if generated := c.metric("vllm:generation_tokens_total"); generated != 3 {
				t.Errorf("%v tokens were generated, want 3", generated)
			}
			c.setFaults(`{"end_after_tokens":1}`)
			if got := c.ok(completionPath, request, `,"stream":true`).answer(0); len(got.tokens) != 3 || got.finish != "" {
				t.Errorf("a fault after one new token left %+v", got)
			}
		})
	}
}
