package vllm

import (
	"os"
	"slices"
	"testing"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/protocol/prefix"
	"flotilla/internal/worker/codec/messages"
)

// The conversions here are held to the real engine's prompts, so the index is held to them.
func TestARequestHasThePrefixChainOfItsChat(t *testing.T) {
	expectSame := func(name string, dialect protocol.Dialect, text jsonedit.Value) {
		request := jsonedit.NewObject()
		if err := request.Load(text); err != nil {
			t.Fatal(err)
		}
		convert := responsesRoute{version: "0.36.0", parsesCalls: true}.asChat
		if dialect == protocol.DialectMessages {
			convert = func(request *jsonedit.Object) (*jsonedit.Object, error) {
				return conversion{}.convert(request, func(*messages.Habit) int { return 0 })
			}
		}
		chat, err := convert(request)
		if err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		if prefix.Read("m", dialect, request).Sum() != prefix.Read("m", protocol.DialectChat, chat).Sum() {
			t.Errorf("%s: its chain is not that of %s", name, chat.Bytes())
		}
	}
	// Each engine joins and orders the parts around a tool's result in its own way, and a client does not vary them.
	rearranged := []string{"results", "text around results", "images", "an image in a result", "Claude Code after a search for tools"}
	requests, err := os.ReadFile("../../codec/messages/testdata/requests.json")
	if err != nil {
		t.Fatal(err)
	}
	for name, request := range jsonedit.Value(requests).Members() {
		if !slices.Contains(rearranged, name) {
			expectSame(name, protocol.DialectMessages, request)
		}
	}
	const (
		function = `{"type":"function","name":"f","description":"Does.","strict":true,"parameters":{"type":"object"}}`
		question = `{"type":"message","role":"user","content":[{"type":"input_text","text":"See?"},{"type":"input_image","detail":"low","image_url":"http://a/b"}]}`
		thought  = `{"type":"reasoning","summary":[],"content":[{"type":"reasoning_text","text":"Hm."}]}`
		said     = `{"type":"message","role":"assistant","content":[{"type":"output_text","text":"Sure."}]}`
		call     = `{"type":"function_call","call_id":"1","namespace":"n","name":"f","arguments":"{\"a\":1}"}`
		result   = `{"type":"function_call_output","call_id":"1","name":"f","output":[{"type":"input_text","text":"ok"}]}`
	)
	for name, members := range map[string]jsonedit.Value{
		"a string": `"instructions":"I","reasoning":{"effort":"low"},"input":"Hi"`,
		"Codex": `"tools":[` + function + `,{"type":"web_search"},{"type":"namespace","name":"n","description":"N","tools":[` + function + `]}],` +
			`"input":[{"role":"developer","content":"D"},` + question + `,` + thought + `,` + call + `,` + said + `,` + call + `,` + result + `,` + thought + `,` + question + `]`,
		"added tools":   `"input":[{"type":"additional_tools","role":"developer","tools":[` + function + `]},` + question + `]`,
		"a custom call": `"input":[{"type":"custom_tool_call","call_id":"1","name":"c","input":"é\n"},{"type":"custom_tool_call_output","call_id":"1","output":"ok"}]`,
	} {
		expectSame(name, protocol.DialectResponses, "{"+members+"}")
	}
}
