package llamacpp

import (
	"errors"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/protocol/sse"
	"flotilla/internal/worker/engine"
	"flotilla/internal/worker/engine/llamacpp/assemble"
)

// llamaVaries matches the values that differ between two runs of a request.
var llamaVaries = regexp.MustCompile(`("(?:id|call_id)":)"[^"]+"|("(?:created|\w+_at|cached_tokens|cache_read_input_tokens|\w+_ms|\w+_per_second|logprob)":)[-\d.e+]+`)

func llamaComparable(reply jsonedit.Value) string {
	return gjson.Get(llamaVaries.ReplaceAllString(string(reply), "${1}${2}0"), `@pretty:{"sortKeys":true}|@ugly`).Raw
}

func TestLlamaCppAssembly(t *testing.T) {
	r := replayLlamaCpp(t)
	for _, c := range []struct{ path, fields, holds string }{
		{"/v1/completions", `"prompt":["One two","Red green and"],"max_tokens":2`, `"index":1`},
		{"/v1/chat/completions", llamaHi + `,"max_tokens":2,"n":2`, `"index":1`},
		{"/v1/chat/completions", llamaHi + `,"max_tokens":12,"grammar":"root ::= \"a🦖\\\"\\n\""`, `"a🦖\"\n"`},
		{"/v1/messages", llamaHi + `,"max_tokens":3`, `"type":"text"`},
		{"/v1/responses", `"input":"hi","max_output_tokens":9,"grammar":"root ::= \"Yes\""`, `"output_text"`},
	} {
		r.checkWholeReply(c.path, c.fields, c.holds)
	}
}

func TestLlamaCppAssemblyOfToolCalls(t *testing.T) {
	r := replayLlamaCpp(t)
	r.source = *llamaScriptedURL
	var chatTools, messagesTools []string
	for _, tool := range [][2]string{
		{"write_file", `{"path":{"type":"string"},"content":{"type":"string"},"mode":{"type":"integer"}}`},
		{"get_weather", `{"city":{"type":"string"},"days":{"type":"integer"}}`},
	} {
		name, schema := `"name":"`+tool[0]+`"`, `{"type":"object","properties":`+tool[1]+`}`
		chatTools = append(chatTools, `{"type":"function","function":{`+name+`,"parameters":`+schema+`}}`)
		messagesTools = append(messagesTools, `{`+name+`,"input_schema":`+schema+`}`)
	}
	const ask = llamaHi + `,"max_tokens":200,"parallel_tool_calls":true,"tools":`
	r.checkWholeReply("/v1/chat/completions", ask+`[`+strings.Join(chatTools, ",")+`]`, `"reasoning_content":"The user wants a note`, `Zürich`)
	r.checkWholeReply("/v1/messages", ask+`[`+strings.Join(messagesTools, ",")+`]`, `"type":"thinking"`, `"input":{"path"`)
}

func TestLlamaCppRepliesThatStreamsLackPartOf(t *testing.T) {
	r := replayLlamaCpp(t)
	const travel = `"messages":[{"role":"user","content":"Where should I travel next summer?"}],"max_tokens":2`
	r.checkWholeReply("/v1/completions", `"prompt":"The capital of France is","max_tokens":7,"stop":[". P"]`, `French Republic."`)
	r.checkWholeReply("/v1/chat/completions", travel+`,"stop":["'m not"]`, ` I'm"`)
	r.checkWholeReply("/v1/messages", travel+`,"stop_sequences":["'m not"]`, ` I'm"`)
	r.checkWholeReply("/v1/completions", `"prompt":"The capital of France is","max_tokens":3,"logprobs":1`, `"top_logprobs"`)
	r.checkWholeReply("/v1/completions", `"prompt":"The capital of France is","stop":["the French"]`, `"finish_reason":"stop"`)
	r.checkWholeReply("/v1/chat/completions", llamaHi+`,"max_tokens":2,"logprobs":true,"top_logprobs":1`, `"top_logprobs"`)
	r.checkWholeReply("/v1/chat/completions", llamaHi+`,"max_tokens":2,"logprobs":true,"top_logprobs":1,`+llamaTools, `"top_logprobs"`)
	r.checkWholeReply("/v1/chat/completions", llamaHi+`,"max_tokens":12,"logprobs":true,"top_logprobs":1,"grammar":"root ::= \"a🦖\""`, `"top_logprobs"`)
	r.checkWholeReply("/v1/chat/completions", `"messages":[{"role":"user","content":"hi"},{"role":"assistant","content":" Well,"}],"max_tokens":2`, `Well,`)
}

// checkWholeReply requires that the adapter gives the reply that the server gives by itself.
func (r *llamaReplay) checkWholeReply(path, fields string, holds ...string) {
	r.t.Helper()
	body := `{"temperature":0,"cache_prompt":false,` + fields + `}`
	_, want := r.direct(path, body)
	status, got := r.send(path, body)
	if path == "/v1/messages" { // the route always caches, and counts only the rest as input
		want = want.With("usage", want.Get("usage").With("input_tokens", got.Get("usage").Get("input_tokens")))
	}
	lacks := func(part string) bool { return !strings.Contains(string(got), part) }
	if status != http.StatusOK || llamaComparable(got) != llamaComparable(want) || slices.ContainsFunc(holds, lacks) {
		r.t.Errorf("%s %s: %d\n got %s\nwant %s", path, fields, status, llamaComparable(got), llamaComparable(want))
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
		if _, err := r.adapter.Send(t.Context(), llamaRequest(t, path, `{}`)); !errors.Is(err, assemble.ErrCutShort) {
			t.Errorf("%s, without a finish: %v", path, err)
		}
	}
}

func TestLlamaCppsOwnNameForNIsNeitherContinuedNorSentBesideOtherSalts(t *testing.T) {
	r := replayLlamaCpp(t)
	request := llamaRequest(t, "/v1/completions", `{"prompt":"a","n_cmpl":2}`)
	if setting := r.adapter.Stateful(request.Route.Dialect, request.JSON, "b"); setting != "n_cmpl" {
		t.Errorf("what keeps it from being continued is %q", setting)
	}
	request.CacheSalt, request.OtherSalts = "alice", true
	if _, err := r.adapter.Send(t.Context(), request); !engine.IsRefusal(err) {
		t.Errorf("beside other salts it gave %v", err)
	}
}
