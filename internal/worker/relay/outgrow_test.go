package relay

import (
	"context"
	"io"
	"net/http"
	"strings"
	"testing"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/worker/engine"
)

// smallEngine counts any prompt as 10 tokens, and gives one reply.
type smallEngine struct {
	engine.Adapter
	traits engine.Traits
	reply  string
}

func (e smallEngine) Traits() engine.Traits { return e.traits }

func (smallEngine) CountTokens(context.Context, protocol.Dialect, *jsonedit.Object) (int, error) {
	return 10, nil
}

func (e smallEngine) Send(ctx context.Context, _ engine.Request) (engine.Call, error) {
	header := http.Header{"Content-Type": {"application/json"}}
	return engine.NewCall(ctx, &http.Response{StatusCode: http.StatusOK, Header: header, Body: io.NopCloser(strings.NewReader(e.reply))}), nil
}

func TestASmallWorkerHandsBackAReplyThatItsLimitMayHaveCut(t *testing.T) {
	const chat, stopped, usage = `{"messages":[{"role":"user","content":"hi"}]}`, `{"finish_reason":"stop"}`, `"usage":{"prompt_tokens":10,"completion_tokens":5}`
	cuts, truncates := engine.Traits{CutsLongInputs: true}, engine.Traits{Truncates: true}
	for _, c := range []struct {
		name, path, body string
		engine           smallEngine
		want             protocol.Outcome
	}{
		{"one answer", "/v1/chat/completions", chat, smallEngine{reply: `{"choices":[` + stopped + `],` + usage + `}`}, protocol.OutcomeServed},
		{"several", "/v1/chat/completions", chat, smallEngine{reply: `{"choices":[{"finish_reason":"length"},` + stopped + `],` + usage + `}`}, protocol.OutcomeOutgrown},
		{"a short input", "/v1/embeddings", `{"input":"a"}`, smallEngine{traits: cuts, reply: `{"usage":{"prompt_tokens":98}}`}, protocol.OutcomeServed},
		{"one that the engine has cut", "/v1/embeddings", `{"input":"a"}`, smallEngine{traits: cuts, reply: `{"usage":{"prompt_tokens":99}}`}, protocol.OutcomeOutgrown},
		{"a short one for Cohere's API", "/v2/embed", `{"texts":["a"]}`, smallEngine{traits: truncates, reply: `{"meta":{"billed_units":{"input_tokens":3}}}`}, protocol.OutcomeServed},
		{"a cut one", "/v2/embed", `{"texts":["a"]}`, smallEngine{traits: truncates, reply: `{"meta":{"billed_units":{"input_tokens":100}}}`}, protocol.OutcomeOutgrown},
	} {
		call := Call{
			Request: &protocol.Request{Limit: 1000, Larger: protocol.LargerContinues}, Adapter: c.engine, EngineLimit: 100,
			Route: protocol.Route{Path: c.path, Dialect: protocol.DialectPooling}, OnOutput: func() {},
		}
		if c.body == chat {
			call.Route, _, _ = protocol.FindRoute(c.path)
		}
		if end := call.Run(t.Context(), []byte(c.body)); end.Outcome != c.want {
			t.Errorf("%s: %s, want %s: %s", c.name, end.Outcome, c.want, end.Body)
		}
	}
}
