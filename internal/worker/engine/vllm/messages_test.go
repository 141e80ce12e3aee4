package vllm

import (
	"slices"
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
	chat, err := conversion{}.convert(request, func(*messages.Habit) int { return mergesLateSystem })
	if err != nil {
		t.Fatal(err)
	}
	enginetest.WantEqual(t, "turns", chat.Get("messages"), `[{"role":"system","content":"S R "},{"role":"user","content":[{"type":"image_url","image_url":{"url":"u"}}]},`+
		`{"role":"assistant","tool_calls":[{"id":"1","type":"function","function":{"name":"f","arguments":"{\"a\": 1}"}}]},`+
		`{"role":"tool","tool_call_id":"1","content":"T"},{"role":"user","content":[{"type":"image_url","image_url":{"url":"data:image/png;base64,AA"}}]}]`)
}

func TestMessagesPassOnMinTokensOnlyWhereTheRouteHasIt(t *testing.T) {
	for version, want := range map[string]bool{"0.32.0": false, "0.36.0": true} {
		enginetest.WantEqual(t, version, slices.Contains(ownMessagesMembers(version), "min_tokens"), want)
	}
}
