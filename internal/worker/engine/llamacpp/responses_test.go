package llamacpp

import (
	"testing"

	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/worker/engine/enginetest"
)

// The tests on a real server compare prompts. This holds what their model cannot show.
func TestResponsesAsChat(t *testing.T) {
	const image = `[{"type":"input_image","image_url":"data:x","detail":"low"}]`
	for request, want := range map[string]string{
		`{"input":[{"role":"user","content":` + image + `}]}`:                              `{"messages":[{"role":"user","content":[{"type":"image_url","image_url":{"url":"data:x"}}]}]}`,
		`{"input":[{"type":"function_call_output","call_id":"1","output":` + image + `}]}`: "",
		`{"input":"hi","instructions":null,"max_output_tokens":3,"reasoning":{"effort":"low"},"stream":true}`: `{"max_tokens":3,` +
			`"messages":[{"role":"system","content":""},{"role":"user","content":"hi"}],"reasoning_effort":"low"}`,
	} {
		body, _ := jsonedit.Parse([]byte(request))
		var got []byte
		if chat, err := responsesAsChat(body); err == nil {
			got = chat.Bytes()
		}
		enginetest.WantEqual(t, request, string(got), want)
	}
}
