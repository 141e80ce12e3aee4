package llamacpp

import (
	"io"
	"net/http"
	"strings"
	"testing"

	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/protocol/sse"
	"flotilla/internal/worker/engine/enginetest"
)

// A first token that is text makes two chunks, and only the second has timings.
func TestLlamaCppTellsUsageInEveryChunkOnRequest(t *testing.T) {
	r := replayLlamaCpp(t)
	r.answer(func(w http.ResponseWriter, request *http.Request) {
		if body, _ := io.ReadAll(request.Body); !strings.Contains(string(body), `"timings_per_token":true`) {
			t.Errorf("the server got %s", body)
		}
		w.Header().Set("Content-Type", sse.ContentType)
		for _, data := range []string{
			`{"choices":[{"delta":{"role":"assistant"}}]}`,
			`{"choices":[{"delta":{"content":"a"}}],"timings":{"cache_n":6,"prompt_n":10,"predicted_n":1}}`,
			`{"choices":[{"delta":{"content":"b"}}],"timings":{"cache_n":6,"prompt_n":10,"predicted_n":2}}`,
			`{"choices":[{"finish_reason":"stop","delta":{}}]}`,
			`{"choices":[],"usage":{"completion_tokens":3,"prompt_tokens":16,"prompt_tokens_details":{"cached_tokens":6}},"timings":{"predicted_n":3}}`,
		} {
			_, _ = io.WriteString(w, "data: "+data+"\n\n")
		}
	})
	call, err := r.adapter.Send(t.Context(), llamaRequest(t, "/v1/chat/completions", `{"stream":true,"stream_options":`+usageOnEveryChunk+`}`))
	if err != nil {
		t.Fatal(err)
	}
	defer call.Close()
	var got []jsonedit.Value
	for event, err := call.Next(); err == nil; event, err = call.Next() {
		usage := event.JSON.Get("usage")
		got = append(got, usage.Get("prompt_tokens")+" "+usage.Get("prompt_tokens_details").Get("cached_tokens")+" "+usage.Get("completion_tokens")+event.JSON.Get("timings"))
	}
	enginetest.WantEqual(t, "prompt, cached, output and timings", got, []jsonedit.Value{"16 6 1", "16 6 1", "16 6 2", "  ", `16 6 3{"predicted_n":3}`})
}
