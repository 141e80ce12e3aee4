package llamacpp

import (
	"errors"
	"slices"
	"testing"

	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/worker/answer"
	"flotilla/internal/worker/engine"
	"flotilla/internal/worker/engine/enginetest"
)

func TestAPrefillEndsWithAWholeToken(t *testing.T) {
	l := &adapter{client: enginetest.Replay(t, *llamaScriptedURL)}
	const call = "<tool_call>\n{\"name\": \"f\", \"arguments\":"
	for _, c := range []struct {
		cut          engine.Cut
		want, choice string
	}{
		{enginetest.CutChat(t, "", answer.Answer{Reasoning: "The user"}), "The user", ""},
		{enginetest.CutChat(t, "", answer.Answer{Reasoning: "So.\n", Text: "Sure"}), "So.\n</think>\n\nSure", ""},
		// An opening brace may share a token with what is around it, and so may a closing one.
		{enginetest.CutChat(t, "", answer.Answer{Reasoning: "So.\n"}, "{"), "So.\n</think>\n\n" + call, "required"},
		{enginetest.CutChat(t, "", answer.Answer{Reasoning: "So.\n", Text: "Sure.\n"}, `{"a":1}`), "So.\n</think>\n\nSure.\n" + call + " {\"a\":1}}\n</tool_call>", "required"},
	} {
		carried, err := l.carryByPrefill(t.Context(), c.cut)
		if err != nil {
			t.Fatal(err)
		}
		last := slices.Collect(carried.Request.Get("messages").Elements())[1]
		enginetest.WantEqual(t, "prefill", last.Get("reasoning_content").Text(), c.want)
		enginetest.WantEqual(t, "tool_choice", carried.Request.Get("tool_choice").Text(), c.choice)
		enginetest.WantEqual(t, "it is echoed and counted", carried.Request.Get("echo").Bool() && carried.HeldTokens > 0, true)
	}

	// The server would put an empty reasoning before the text.
	if _, err := l.carryByPrefill(t.Context(), enginetest.CutChat(t, "", answer.Answer{Text: "Sure"})); !errors.Is(err, engine.ErrCannotCarry) {
		t.Errorf("text without reasoning: %v", err)
	}
	for _, fields := range []jsonedit.Value{`{"grammar":"root ::= \"a\""}`, `{"mirostat":2}`, `{"seed":7,"temperature":1}`, `{"messages":[{"role":"assistant","content":"a"}]}`} {
		if _, err := l.carryByPrefill(t.Context(), enginetest.CutChat(t, fields, answer.Answer{Reasoning: "So"})); !errors.Is(err, engine.ErrCannotCarry) {
			t.Errorf("%s: %v", fields, err)
		}
	}
}
