package vllm

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"testing"

	"flotilla/internal/protocol"
	"flotilla/internal/worker/engine"
)

func TestAPenaltyThatNoResponseShowsIsTriedOrUnknown(t *testing.T) {
	onEveryCapture(t, func(t *testing.T, r *replay) {
		// As for a model without a chat template, or a frontend without that route.
		routes := http.NewServeMux()
		routes.Handle("/v1/completions", httputil.NewSingleHostReverseProxy(r.client.URL()))
		server := httptest.NewServer(routes)
		defer server.Close()
		client, err := engine.NewClient(server.URL, "")
		if err != nil {
			t.Fatal(err)
		}
		unshown := &adapter{client: client, model: r.adapter.(*adapter).model}
		for members, mayBeOn := range map[string]bool{`"frequency_penalty":0`: r.tuned, `"presence_penalty":0`: false} {
			setting, err := unshown.HiddenDefault(t.Context(), protocol.DialectCompletion, object(t, members))
			if unknown := mayBeOn || r.speculates; setting != "" || errors.Is(err, engine.ErrDefaultsUnknown) != unknown || !unknown && err != nil {
				t.Errorf("with %s: %q, %v", members, setting, err)
			}
		}
		if setting, err := r.adapter.HiddenDefault(t.Context(), protocol.DialectChat, object(t, question)); err != nil || (setting != "") != r.tuned {
			t.Errorf("as it was detected: %q, %v", setting, err)
		}
	})
}
