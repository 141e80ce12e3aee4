package relay

import (
	"context"
	"io"
	"net/http"
	"strings"
	"testing"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/worker/cache"
	"flotilla/internal/worker/engine"
)

// cannedEngine has token ids, and its whole stream ready.
type cannedEngine struct {
	engine.Adapter
	stream string
}

func (cannedEngine) Traits() engine.Traits {
	return engine.Traits{ClampsAtLimit: true, StreamsIDs: map[protocol.Dialect]bool{protocol.DialectChat: true}}
}

func (cannedEngine) Stateful(protocol.Dialect, *jsonedit.Object, string) string { return "" }

func (e cannedEngine) Send(ctx context.Context, _ engine.Request) (engine.Call, error) {
	return engine.NewCall(ctx, &http.Response{StatusCode: http.StatusOK, Header: http.Header{"Content-Type": {"text/event-stream"}}, Body: io.NopCloser(strings.NewReader(e.stream))}), nil
}

// BenchmarkStream relays vLLM's chunks for a resumable chat.
func BenchmarkStream(b *testing.B) {
	const head = `data: {"id":"chatcmpl-0123456789abcdef0123456789abcdef","object":"chat.completion.chunk","created":1798204989,"model":"org/model","choices":[{"index":0,`
	route, _, _ := protocol.FindRoute("/v1/chat/completions")
	for name, size := range map[string]struct{ prompt, answer int }{"1000 chunks": {1, 1000}, "65536 prompt ids": {65536, 1}} {
		adapter := cannedEngine{stream: head + `"delta":{"role":"assistant","content":""},"logprobs":null,"finish_reason":null}],"prompt_token_ids":[` +
			strings.Repeat("12345,", size.prompt-1) + "1]}\n\n" +
			strings.Repeat(head+`"delta":{"content":" word"},"logprobs":null,"finish_reason":null,"token_ids":[12345]}]}`+"\n\n", size.answer-1) +
			head + `"delta":{"content":"."},"logprobs":null,"finish_reason":"stop","token_ids":[30]}]}` + "\n\ndata: [DONE]\n\n"}
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for engineCache := cache.New(); b.Loop(); {
				call := Call{
					Request: &protocol.Request{Limit: 100, Resumable: true}, Route: route, Adapter: adapter, EngineLimit: 100, Cache: engineCache,
					Send: func(protocol.Kind, []byte) error { return nil }, OnOutput: func() {},
				}
				if end := call.Run(b.Context(), []byte(`{"messages":[{"role":"user","content":"hi"}],"stream":true}`)); end.Outcome != protocol.OutcomeServed {
					b.Fatalf("%s: %s", end.Outcome, end.Body)
				}
			}
		})
	}
}
