package e2e

import (
	"fmt"
	"net/http"
	"sync"
	"testing"

	"github.com/tidwall/gjson"
)

// The worker counts a prompt of these routes by a call for one token, which caches it.
func TestWhatOnlyATrialCachedIsNotReportedAsCached(t *testing.T) {
	t.Parallel()
	var seen sync.Map
	// cached is how many of a prompt's 50 tokens the engine has.
	cached := func(prompt string) int {
		if _, known := seen.LoadOrStore(prompt, true); known {
			return 48
		}
		return 0
	}
	r := startRouter(t, "--max-model-len", "100")
	r.addEngineWith("a", routes{
		messagesPath + "/count_tokens": nil,
		responsesPath: func(request gjson.Result) http.HandlerFunc {
			response := fmt.Sprintf(`{"status":"completed","usage":{"input_tokens":50,"output_tokens":1,"input_tokens_details":{"cached_tokens":%d}}}`,
				cached(request.Get("input").Str))
			if request.Get("stream").Bool() {
				return typedEvents(`{"type":"response.created","response":{"usage":null}}`, `{"type":"response.completed","response":`+response+`}`)
			}
			return answer(200, "application/json", response)
		},
		messagesPath: func(request gjson.Result) http.HandlerFunc {
			read := cached(request.Get("messages.0.content").Str)
			message := fmt.Sprintf(`{"stop_reason":"end_turn","usage":{"input_tokens":%d,"cache_read_input_tokens":%d,"output_tokens":1}}`, 50-read, read)
			if request.Get("stream").Bool() {
				return typedEvents(`{"type":"message_start","message":`+message+`}`,
					`{"type":"message_delta","delta":{"stop_reason":"end_turn"},"usage":{"output_tokens":1}}`, `{"type":"message_stop"}`)
			}
			return answer(200, "application/json", message)
		},
	})
	for _, c := range []struct{ path, body, counts, cold, warm string }{
		{responsesPath, `{"input":"one"}`, "usage.input_tokens_details.cached_tokens", "0", "48"},
		{responsesPath, `{"input":"two","stream":true}`, "response.usage.input_tokens_details.cached_tokens", "0", "48"},
		{messagesPath, chat("three", `"max_tokens":9`), "usage.[input_tokens,cache_read_input_tokens]", "[50,0]", "[2,48]"},
		{messagesPath, chat("four", `"max_tokens":9,"stream":true`), "message.usage.[input_tokens,cache_read_input_tokens]", "[50,0]", "[2,48]"},
	} {
		for _, want := range []string{c.cold, c.warm} {
			var got string
			for _, document := range r.post(c.path, c.body).ok(t).documents() {
				got += document.Get(c.counts).Raw
			}
			expect(t, c.counts+" of "+c.body, got, want)
		}
	}
	await(t, func() error {
		return differs("the fleet's cache hits", r.scrape().sum("vllm:prefix_cache_hits_total"), 4*48)
	})
}
