package engine

import (
	"errors"
	"io"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"flotilla/protocol/jsonedit"
	"flotilla/protocol/sse"
	"flotilla/worker/internal/engine/assemble"
)

// llamaVaries matches the values that differ between two runs of a request.
var llamaVaries = regexp.MustCompile(`("(?:id|call_id)":)"[^"]+"|("(?:created|\w+_at|cached_tokens|cache_read_input_tokens|\w+_ms|\w+_per_second|logprob)":)[-\d.e+]+`)

func llamaComparable(reply jsonedit.Value) string {
	return gjson.Get(llamaVaries.ReplaceAllString(string(reply), "${1}${2}0"), `@pretty:{"sortKeys":true}|@ugly`).Raw
}

func TestLlamaCppAssembly(t *testing.T) {
	r := replayLlamaCpp(t)
	// Two examples are enough for the test model to think and then call the tool.
	examples := func(question, answer string) string {
		return `[` + strings.Repeat(question+`,`+answer+`,`, 2) + question + `]`
	}
	const question = `{"role":"user","content":"Weather in Paris?"}`
	chatCall := llamaTools + `,"messages":` + examples(question,
		`{"role":"assistant","reasoning_content":"Ask.","content":"","tool_calls":[{"id":"1","type":"function","function":{"name":"f","arguments":"{\"city\":\"Paris\"}"}}]}`)
	messagesCall := `"tools":[{"name":"f","description":"d","input_schema":` + llamaSchema + `}],"messages":` + examples(question,
		`{"role":"assistant","content":[{"type":"thinking","thinking":"Ask."},{"type":"tool_use","id":"1","name":"f","input":{"city":"Paris"}}]}`)

	for _, c := range []struct{ path, fields, holds string }{
		{"/v1/completions", `"prompt":"The capital of France is","max_tokens":3,"logprobs":1`, `"top_logprobs"`},
		{"/v1/completions", `"prompt":["One two","Red green and"],"max_tokens":2`, `"index":1`},
		{"/v1/completions", `"prompt":"The capital of France is","stop":[". P"]`, `"finish_reason":"stop"`},
		{"/v1/chat/completions", llamaHi + `,"max_tokens":2,"n":2`, `"index":1`},
		{"/v1/chat/completions", llamaHi + `,"max_tokens":12,"grammar":"root ::= \"a🦖\\\"\\n\""`, `"a🦖\"\n"`},
		{"/v1/chat/completions", llamaHi + `,"max_tokens":2,"logprobs":true,"top_logprobs":1`, `"top_logprobs"`},
		{"/v1/chat/completions", llamaHi + `,"max_tokens":2,"logprobs":true,"top_logprobs":1,` + llamaTools, `"top_logprobs"`},
		{"/v1/chat/completions", chatCall + `,"max_tokens":40`, `"reasoning_content":"Ask.","tool_calls"`},
		{"/v1/messages", llamaHi + `,"max_tokens":3`, `"type":"text"`},
		{"/v1/messages", messagesCall + `,"max_tokens":40`, `"input":{"city"`},
		{"/v1/responses", `"input":"hi","max_output_tokens":2`, `"output_text"`},
	} {
		body := `{"temperature":0,"cache_prompt":false,` + c.fields + `}`
		_, want := r.direct(c.path, body)
		status, got := r.send(c.path, body)
		if c.path == "/v1/messages" { // the route always caches, and counts only the rest as input
			want = want.With("usage", want.Get("usage").With("input_tokens", got.Get("usage").Get("input_tokens")))
		}
		if status != http.StatusOK || llamaComparable(got) != llamaComparable(want) || !strings.Contains(string(got), c.holds) {
			t.Errorf("%s %s: %d\n got %s\nwant %s", c.path, c.fields, status, llamaComparable(got), llamaComparable(want))
		}
	}
}

func TestLlamaCppBrokenStreamsAreNeverWholeReplies(t *testing.T) {
	r := replayLlamaCpp(t)
	const (
		begun   = `data: {"choices":[{"text":"a","index":0,"finish_reason":null}]}` + "\n\n"
		cause   = `{"code":500,"message":"Context size has been exceeded.","type":"server_error"}`
		failure = `{"error":` + cause + `}`
	)
	stream := func(events string) {
		r.answer(func(w http.ResponseWriter, request *http.Request) {
			if !request.Close {
				t.Error("the connection of a stream would be used again")
			}
			w.Header().Set("Content-Type", sse.ContentType)
			_, _ = io.WriteString(w, events)
		})
	}
	for path, ending := range map[string]string{
		"/v1/completions": "data: " + failure, "/v1/chat/completions": "data: " + failure,
		"/v1/responses": "data: " + failure, "/v1/messages": "event: error\ndata: " + cause,
	} {
		stream(begun + ending + "\n\n")
		if status, reply := r.send(path, `{}`); status != http.StatusInternalServerError || reply != failure {
			t.Errorf("%s, with an error: %d %s", path, status, reply)
		}
		stream(begun + "data: [DONE]\n\n")
		if _, err := r.adapter.Send(t.Context(), llamaRequest(t, path, `{}`)); !errors.Is(err, assemble.ErrCutShort) { //nolint:bodyclose // there is none
			t.Errorf("%s, without a finish: %v", path, err)
		}
	}
}
