package sglang

import (
	"context"
	"net/http"
	"strings"
	"testing"

	"flotilla/internal/protocol"
	"flotilla/internal/worker/engine"
	"flotilla/internal/worker/engine/enginetest"
)

// translating sends requests on behalf of a client of that dialect.
type translating struct {
	engine.Adapter
	dialect protocol.Dialect
}

func (s translating) Send(ctx context.Context, request engine.Request) (engine.Call, error) {
	request.Translates = s.dialect
	return s.Adapter.Send(ctx, request)
}

func relayStream(t *testing.T, dialect protocol.Dialect, chunks ...string) []string {
	r := replaySGLang(t)
	adapter := translating{r.detect(), dialect}
	const path = "/v1/chat/completions"
	r.answer(recording{Path: path, Status: http.StatusOK, ContentType: "text/event-stream", Reply: "data: " + strings.Join(chunks, "\n\ndata: ") + "\n\n"})
	return enginetest.Relay(t, adapter, path, `{"stream":true,"messages":[],"tools":[{}]}`).Documents
}

func TestAnUnfinishedCallIsNotClosed(t *testing.T) {
	const (
		begun = `{"choices":[{"delta":{"tool_calls":[{"index":0,"function":{"name":"rm","arguments":"{\"path\":\"/a"}}]}}],"usage":{}}`
		flush = `{"choices":[{"delta":{"tool_calls":[{"index":0,"function":{"arguments":"\"}"}}]}}],"usage":null}`
	)
	for _, c := range []struct {
		dialect protocol.Dialect
		finish  string
		closed  bool
	}{
		{protocol.DialectMessages, `"tool_calls","matched_stop":50256`, true},
		{protocol.DialectMessages, `"tool_calls","matched_stop":"/b"`, false},
		{protocol.DialectResponses, `"length"`, false},
		{"", `"length"`, true}, // a chat is relayed as it comes
		{"", `"abort"`, false}, // which another worker may continue
	} {
		finish := `{"choices":[{"delta":{},"finish_reason":` + c.finish + `}]}`
		want := map[bool][]string{true: {begun, flush, finish}, false: {begun, finish}}[c.closed]
		enginetest.WantEqual(t, string(c.dialect)+" after "+c.finish, relayStream(t, c.dialect, begun, flush, finish), want)
	}
	enginetest.WantEqual(t, "a stream that breaks off", relayStream(t, "", begun, flush), []string{begun})
}

func TestAResponseHasItsCachedTokensWithoutTheFlag(t *testing.T) {
	const usage = `{"choices":[],"usage":{"prompt_tokens":9}}`
	got := relayStream(t, protocol.DialectResponses, `{"choices":[],"sglext":{"cached_tokens_details":{"device":4,"host":3}}}`, usage)
	enginetest.WantEqual(t, "some", got[1], `{"choices":[],"usage":{"prompt_tokens":9,"prompt_tokens_details":{"cached_tokens":7}}}`)
	got = relayStream(t, protocol.DialectResponses, usage)
	enginetest.WantEqual(t, "none", got[0], `{"choices":[],"usage":{"prompt_tokens":9,"prompt_tokens_details":{"cached_tokens":0}}}`)
}

func TestAnInterruptedAnswerOfKimiIsAFailure(t *testing.T) {
	got := relayStream(t, "", `{"choices":[{"delta":{"content":"server_interrupted"},"finish_reason":"server_interrupted"}]}`)
	enginetest.WantEqual(t, "the chunk", got[0], `{"choices":[{"delta":{"content":"server_interrupted"},"finish_reason":"error"}]}`)
}
