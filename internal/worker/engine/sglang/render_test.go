package sglang

import (
	"testing"

	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/worker/engine/enginetest"
)

func TestAChatIsRenderedFromTheIDsThatTheModelWouldGet(t *testing.T) {
	r := replaySGLang(t)
	adapter := r.detect()
	r.choose("detokenize")
	continued := r.exchange("count-continued")
	for chat, ids := range map[string]jsonedit.Value{
		withMembers(continued.Request, "add_generation_prompt", "false", "stream", "true"): jsonedit.Value(continued.Reply).Get("tokens"),
		withMembers(continued.Request, "input_ids", "[1,2]"):                               "[1,2]",
	} {
		request, err := jsonedit.Parse([]byte(chat))
		if err != nil {
			t.Fatal(err)
		}
		text, err := adapter.RenderChat(t.Context(), request)
		if err != nil {
			t.Fatal(err)
		}
		enginetest.WantEqual(t, "the ids", r.lastBody().Get("tokens"), ids)
		enginetest.WantEqual(t, "special tokens are skipped", r.lastBody().Get("skip_special_tokens"), jsonedit.False)
		enginetest.WantEqual(t, "the text", text, "<|endoftext|>red green")
	}
}
