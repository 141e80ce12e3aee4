package sglang

import (
	"strings"
	"testing"

	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/worker/codec/messages"
	"flotilla/internal/worker/engine/enginetest"
)

// The test models take no images, and their templates take a system message anywhere.
// So these turns are held to what the engine's own conversion returns for this request.
func TestImagesAndLateSystemMessagesConvertAsInTheEngine(t *testing.T) {
	request, err := jsonedit.Parse([]byte(`{"system":"S","messages":[{"role":"user","content":[{"type":"image","source":{"type":"url","url":"u"}}]},{"role":"system","content":" R "},` +
		`{"role":"assistant","content":[{"type":"tool_use","id":"1","name":"f","input":{"a":1}}]},{"role":"user","content":[{"type":"tool_result","tool_use_id":"1",` +
		`"content":[{"type":"text","text":"T"},{"type":"image","source":{"type":"base64","media_type":"image/png","data":"AA"}}]}]}]}`))
	if err != nil {
		t.Fatal(err)
	}
	chat, err := convertMessages(request, func(*messages.Habit) int { return notesLateSystem })
	if err != nil {
		t.Fatal(err)
	}
	enginetest.WantEqual(t, "turns", chat.Get("messages"), `[{"role":"system","content":"S"},{"role":"user","content":[{"type":"image_url","image_url":{"url":"u"}},{"type":"text","text":"<system>R</system>"}]},`+
		`{"role":"assistant","tool_calls":[{"id":"1","type":"function","function":{"name":"f","arguments":"{\"a\": 1}"}}]},`+
		`{"role":"tool","tool_call_id":"1","content":[{"type":"text","text":"T"},{"type":"image_url","image_url":{"url":"data:image/png;base64,AA"}}]}]`)
}

func TestThinkingThatSetsAnEffortIsNotTranslated(t *testing.T) {
	request, err := jsonedit.Parse([]byte(`{"model":"m","max_tokens":9,"thinking":{"type":"disabled"},"messages":[{"role":"user","content":"hi"}]}`))
	if err != nil {
		t.Fatal(err)
	}
	for _, parser := range []string{"hunyuan", "inkling", "mistral"} {
		setup := &serverSetup{settings: serverSettings{ReasoningParser: parser}}
		setup.traits.Routes = []string{"/v1/messages"}
		if _, err := new(adapter).messagesAsChat(setup)(request); err == nil || !strings.Contains(err.Error(), "sets an effort") {
			t.Errorf("%s: %v", parser, err)
		}
	}
}
