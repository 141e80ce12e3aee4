//go:build vllm || llamacpp || sglang

package e2e

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/anthropics/anthropic-sdk-go/v2"
	"github.com/anthropics/anthropic-sdk-go/v2/option"
	"github.com/tidwall/gjson"

	"flotilla/internal/protocol/jsonedit"
)

// servedNatively names, by the owner of the engine's model, the requests that do not go through its chat.
var servedNatively = map[string][]string{
	"vllm-frontend-rs": {"prefill"},
	"llamacpp":         {"a stop in text", "a stop in a call"},
}

// checkMessagesGoThroughChat requires that an agent's streams reach an engine of scriptedModel as chats,
// and that their prompts and answers are those of its own route.
func checkMessagesGoThroughChat(t *testing.T, engineURL string) {
	requests, err := os.ReadFile("../../internal/worker/codec/messages/testdata/requests.json")
	if err != nil {
		t.Fatal(err)
	}
	model := get(t, engineURL+"/v1/models").get("data.0")
	native := servedNatively[model.Get("owned_by").Str]
	if model.Get("owned_by").Str == "vllm" && get(t, engineURL+"/version").get("version").Str == "0.32.0" {
		native = []string{"no thinking"} // nothing shows its effort for that, with a template that ignores all
	}
	watched, lastChat := watchChats(t, engineURL)
	r := startRouter(t)
	r.attach("a", watched)
	for name, request := range jsonedit.Value(requests).Members() {
		body := string(request.With("model", jsonedit.Value(model.Get("id").Raw)))
		t.Run(name, func(t *testing.T) {
			want, refusal := streamMessage(t, engineURL, body)
			lastChat.Store(nil)
			got, err := streamMessage(t, r.api, body)
			chat := lastChat.Load()
			switch {
			case refusal != nil && strings.Contains(name, "image"), // the model cannot see
				refusal != nil && name == "an effort in a turn" && model.Get("owned_by").Str == "vllm-frontend-rs":
				expect(t, "refused as by the engine", err != nil, true)
				return
			case refusal != nil && name == "a thinking budget": // which is over the limit, to which only we lower max_tokens
				expect(t, "served through chat", err == nil && chat != nil, true)
				return
			case refusal != nil || err != nil:
				t.Fatalf("the engine: %v; the router: %v", refusal, err)
			}
			if model.Get("owned_by").Str == "sglang" {
				want = mendSGLangsMessage(name, want)
			}
			expect(t, "the message", got, want)
			expect(t, "served through chat", chat != nil, !slices.Contains(native, name))
			// The other engines show only the count of a Messages prompt, which the usage has.
			if chat != nil && strings.HasPrefix(model.Get("owned_by").Str, "vllm") {
				const rendering = "[token_ids,sampling_params,reasoning_ended,reasoning_parser_kwargs]"
				streamed := jsonedit.Value(body).With("stream", jsonedit.True)
				expect(t, "the prompt and the sampling", post(t, engineURL+chatPath+"/render", *chat).ok(t).get(rendering).Raw,
					post(t, engineURL+messagesPath+"/render", string(streamed)).ok(t).get(rendering).Raw)
			}
		})
	}
}

// mendSGLangsMessage corrects the summary of what its own route gives. That tells of no stop sequence, and closes a call that was cut short.
func mendSGLangsMessage(request, summary string) string {
	if strings.HasSuffix(request, "in a call") {
		summary = regexp.MustCompile(`write_file\{.*`).ReplaceAllString(summary, "write_file{}")
	}
	switch request {
	case "a stop in text":
		return strings.Replace(summary, "ended: end_turn ", "ended: stop_sequence then", 1)
	case "a stop in a call":
		return strings.Replace(summary, "ended: tool_use ", "ended: stop_sequence door", 1)
	}
	return summary
}

// watchChats returns the URL of a proxy for an engine, and the last streamed chat that has passed it.
func watchChats(t *testing.T, engineURL string) (string, *atomic.Pointer[string]) {
	target, err := url.Parse(engineURL)
	if err != nil {
		t.Fatal(err)
	}
	last, proxy := new(atomic.Pointer[string]), httputil.NewSingleHostReverseProxy(target)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		body, _ := io.ReadAll(request.Body)
		if request.URL.Path == chatPath && gjson.GetBytes(body, "stream").Bool() {
			last.Store(new(string(body)))
		}
		request.Body = io.NopCloser(bytes.NewReader(body))
		proxy.ServeHTTP(w, request)
	}))
	t.Cleanup(server.Close)
	return server.URL, last
}

// streamMessage returns what the official SDK makes of a stream, but for its ids and for how much of the prompt was cached.
func streamMessage(t *testing.T, baseURL, body string) (summary string, err error) {
	stream := anthropicClient(baseURL).Messages.NewStreaming(t.Context(), anthropic.MessageNewParams{}, option.WithRequestBody("application/json", []byte(jsonedit.Value(body).With("stream", jsonedit.True))))
	defer func() { _ = stream.Close() }()
	var message anthropic.Message
	prompt := func() int64 {
		return message.Usage.InputTokens + message.Usage.CacheReadInputTokens + message.Usage.CacheCreationInputTokens
	}
	for stream.Next() {
		if err := message.Accumulate(stream.Current()); err != nil {
			return "", err
		}
		if stream.Current().Type == "message_start" {
			summary = fmt.Sprintf("%s began with %d tokens", message.Model, prompt())
		}
	}
	for i, block := range message.Content {
		// vLLM's Rust frontend begins a new text block where it has left out a call.
		if i == 0 || block.Type != "text" || message.Content[i-1].Type != "text" {
			summary += "\n" + block.Type + ": "
		}
		summary += block.Thinking + block.Text + block.Name + string(block.Input)
	}
	return summary + fmt.Sprintln("\nended:", message.StopReason, message.StopSequence, prompt(), message.Usage.OutputTokens), stream.Err()
}
