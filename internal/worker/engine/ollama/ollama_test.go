package ollama

import (
	"errors"
	"flag"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/worker/engine"
	"flotilla/internal/worker/engine/enginetest"
)

// To record anew:
//
//	export OLLAMA_HOST=127.0.0.1:11500 OLLAMA_CONTEXT_LENGTH=256
//	deploy/test-engines/ollama.sh serve /tmp/ollama &
//	deploy/test-engines/ollama.sh create /tmp/ollama
//	go test ./internal/worker/engine/ollama -record http://$OLLAMA_HOST
var source = flag.String("record", "", "record the exchanges of these tests from this server")

func replay(t *testing.T) engine.Adapter {
	t.Helper()
	adapter, err := engine.Detect(t.Context(), enginetest.Replay(t, *source), 0, Kind)
	if err != nil {
		t.Fatal(err)
	}
	return adapter
}

func TestDiscovery(t *testing.T) {
	adapter := replay(t)
	traits, catalog := adapter.Traits(), enginetest.Catalog(t, adapter)
	enginetest.WantEqual(t, "version", traits.Version, "0.24.0")
	enginetest.WantEqual(t, "routes", traits.Routes,
		[]string{"/v1/chat/completions", "/v1/completions", "/v1/responses", "/v1/messages", "/v1/embeddings", "/v1/audio/transcriptions"})
	enginetest.WantEqual(t, "the limit, where the model was trained on 8192", catalog.MaxModelLen, 256)
	enginetest.WantEqual(t, "names", []string{catalog.Models[0].ID, catalog.Models[1].ID}, []string{"tiny:latest", "tiny"})
	enginetest.WantEqual(t, "both are one model", catalog.Models[0].Root, catalog.Models[1].Root)
	enginetest.WantEqual(t, "health", adapter.Health(t.Context()), nil)
}

func TestAChatThatWouldLoseMessagesIsRefused(t *testing.T) {
	adapter := replay(t)
	for tokens, refused := range map[int]bool{200: false, 300: true} {
		request, _ := jsonedit.Parse(fmt.Appendf(nil,
			`{"messages":[{"role":"system","content":"s"},{"role":"user","content":%q},{"role":"assistant","content":"ok"},{"role":"user","content":"and?"}]}`,
			strings.Repeat(" a", tokens)))
		_, err := adapter.CountTokens(t.Context(), protocol.DialectChat, request)
		if engine.IsRefusal(err) != refused || errors.Is(err, engine.ErrCannotCount) == refused {
			t.Errorf("a history of %d tokens: %v", tokens, err)
		}
	}
}

func TestAnInputThatWouldBeCutIsRefused(t *testing.T) {
	got := enginetest.Relay(t, replay(t), "/v1/embeddings", fmt.Sprintf(`{"input":["a",%q]}`, strings.Repeat(" a", 300)))
	enginetest.WantEqual(t, got.Documents[0], got.Status, http.StatusBadRequest)
}

func TestBothNamesOfTheBudgetCount(t *testing.T) {
	adapter := replay(t)
	for _, field := range []string{"max_tokens", "max_completion_tokens"} {
		got := enginetest.Relay(t, adapter, "/v1/chat/completions", `{"messages":[{"role":"user","content":"hi"}],"temperature":0,"`+field+`":3}`)
		enginetest.WantEqual(t, field, jsonedit.Value(got.Documents[0]).Get("usage").Get("completion_tokens"), "3")
	}
}
