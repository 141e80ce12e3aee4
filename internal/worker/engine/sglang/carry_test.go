package sglang

import (
	"context"
	"errors"
	"flag"
	"strings"
	"testing"

	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/worker/answer"
	"flotilla/internal/worker/engine"
	"flotilla/internal/worker/engine/enginetest"
)

// To record anew, give the URL of: deploy/test-engines/sglang.sh serve scripted --tool-call-parser qwen --reasoning-parser qwen3
var scriptedURL = flag.String("record-scripted", "", "record the exchanges of the tests of carrying from this server")

func TestWhatItsParsersMustSeeIsForced(t *testing.T) {
	s := adapterOf(enginetest.Replay(t, *scriptedURL))
	s.setup.Store(&serverSetup{settings: serverSettings{ReasoningParser: "qwen3"}})
	const (
		plain = `{"repetition_penalty":1}`
		call  = "<tool_call>\n{\"name\": \"f\", \"arguments\": {\"a"
	)
	thought, said := answer.Answer{Reasoning: "\nSo.\n"}, answer.Answer{Reasoning: "\nSo.\n", Text: "\n\nSure.\n"}
	carry := func(cut engine.Cut, alwaysReasons bool) (*engine.Carried, error) {
		cut.Ask = func(context.Context, string, *jsonedit.Object) (jsonedit.Value, error) {
			return map[bool]jsonedit.Value{false: `{"choices":[{"message":{"content":"Q7Z"}}]}`, true: `{"choices":[{"message":{"reasoning_content":"The"}}]}`}[alwaysReasons], nil
		}
		return s.carry(t.Context(), cut)
	}
	type outcome struct {
		Held          answer.Answer
		State, Forced string
	}
	for name, c := range map[string]struct {
		cut           engine.Cut
		alwaysReasons bool
		want          outcome
	}{
		"reasoning under a grammar": {enginetest.CutChat(t, `{"repetition_penalty":1,"tool_choice":"required"}`, thought), false, outcome{thought, thinkStart, ""}},
		"text":                      {enginetest.CutChat(t, plain, said), false, outcome{said, thinkEnd, ""}},
		"a call":                    {enginetest.CutChat(t, plain, said, `{"a`), false, outcome{said, thinkEnd, call}},
		"a model that must reason":  {enginetest.CutChat(t, plain, said, `{"a`), true, outcome{thought, thinkStart, said.Text + call}},
		"a penalty":                 {enginetest.CutChat(t, `{"repetition_penalty":1.1}`, said), false, outcome{answer.Answer{}, thinkEnd, "<think>\nSo.\n</think>" + said.Text}},
	} {
		carried, err := carry(c.cut, c.alwaysReasons)
		if err != nil {
			t.Fatal(name, err)
		}
		got := outcome{Held: carried.Held, Forced: carried.Request.Get("response_format").Get("format").Get("elements").First().Get("value").Text()}
		for message := range carried.Request.Get("messages").Elements() {
			got.State = message.Get("content").Text()
		}
		enginetest.WantEqual(t, name, got, c.want)
	}

	for _, fields := range []jsonedit.Value{
		`{"repetition_penalty":1,"tool_choice":"required"}`, `{"repetition_penalty":1,"response_format":{"type":"json_object"}}`,
		`{"repetition_penalty":1,"tools":[{"function":{"name":"f","strict":true}}]}`, `{"repetition_penalty":1.1}`, `{"regex":"a"}`, `{"seed":7}`,
	} {
		if _, err := carry(enginetest.CutChat(t, fields, said), true); !errors.Is(err, engine.ErrCannotCarry) {
			t.Errorf("%s: %v", fields, err)
		}
	}

	for fields, want := range map[jsonedit.Value]bool{plain: false, `{"repetition_penalty":1,"separate_reasoning":false}`: true} {
		enginetest.WantEqual(t, "it loses the reasoning of "+string(fields), s.losesReasoning(t.Context(), enginetest.CutChat(t, fields, said).Request), want)
	}

	s.setup.Store(&serverSetup{settings: serverSettings{ToolParser: "glm47"}})
	if _, err := carry(enginetest.CutChat(t, plain, answer.Answer{}, `{"a`), false); !errors.Is(err, engine.ErrCannotCarry) || !strings.Contains(err.Error(), "glm47") {
		t.Errorf("a call under a tool parser with a grammar: %v", err)
	}
}
