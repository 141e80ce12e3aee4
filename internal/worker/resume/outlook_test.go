package resume

import (
	"context"
	"testing"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/worker/engine"
	"flotilla/internal/worker/limit"
)

func TestAStreamThatMayFallIntoAGapIsNotAssured(t *testing.T) {
	const question = `{"role":"user","content":"Q"}`
	for _, c := range []struct {
		body                 string
		losesReasoning, want bool
	}{
		{body: `{"messages":[` + question + `]}`, want: true},
		{body: `{"messages":[{"role":"user","content":[{"type":"text","text":"Q"}]}]}`, want: true},
		{body: `{"messages":[` + question + `]}`, losesReasoning: true},
		{body: `{"messages":[{"role":"user","content":[{"type":"image_url","image_url":{"url":"data:,"}}]}]}`},
		{body: `{"messages":[` + question + `,{"role":"assistant","content":"A"}]}`},
		{body: `{"prompt":"Q"}`, losesReasoning: true, want: true},
		{body: `{"prompt":[1,2]}`},
	} {
		body, _ := jsonedit.Parse([]byte(c.body))
		request := limit.Request{Body: body, Dialect: protocol.DialectChat, Traits: engine.Traits{CountsAsItStreams: true}}
		if body.Get("prompt").IsSet() {
			request.Dialect = protocol.DialectCompletion
		}
		if !IsAssured(t.Context(), resumer{}, request) {
			t.Errorf("%s is not assured on an engine without gaps", c.body)
		}
		request.Traits.ResumeGaps = []protocol.ResumeGap{{Streams: "some"}}
		request.Traits.LosesReasoning = func(context.Context, *jsonedit.Object) bool { return c.losesReasoning }
		if got := IsAssured(t.Context(), resumer{}, request); got != c.want {
			t.Errorf("%+v: got %t", c, got)
		}
	}
}
