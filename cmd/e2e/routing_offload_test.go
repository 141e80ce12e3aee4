package e2e

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"regexp"
	"testing"

	"flotilla/worker/sim"
)

// addOffloadingEngine adds an engine that says that it holds 4,000 tokens. It sends that one
// chats of several times as many, in rounds, and returns them.
func (r *router) addOffloadingEngine(name string) (chats []string) {
	e, size := startEngine(r.t, sim.Config{Instant: true}), regexp.MustCompile(`kv_cache_size_tokens="\d+"`)
	e.override("/metrics", func(w http.ResponseWriter, _ *http.Request) {
		honest := httptest.NewRecorder()
		e.simulator.ServeHTTP(honest, httptest.NewRequest(http.MethodGet, "/metrics", nil))
		_, _ = w.Write(size.ReplaceAll(honest.Body.Bytes(), []byte(`kv_cache_size_tokens="4000"`)))
	})
	r.attach(name, e.url)
	for i := range 24 {
		chats = append(chats, chat(fmt.Sprint(i, " ", words(1000)), `"max_tokens":1`))
	}
	for range 3 {
		for _, body := range chats {
			r.post(chatPath, body).ok(r.t)
		}
	}
	return chats
}

func TestRoutersLearnThatACacheIsLargerThanItSays(t *testing.T) {
	t.Parallel()
	first := startRouter(t, "--policy", "least_prefill")
	chats := first.addOffloadingEngine("offloading")
	first.addEngine("empty", sim.Config{Instant: true})
	expectHits := func(r *router, what string) {
		for _, body := range chats {
			got := r.post(chatPath, body).ok(t)
			expect(t, what, got.worker(), "offloading")
			expect(t, "most of it was cached", got.get("usage.prompt_tokens_details.cached_tokens").Int() > 900, true)
		}
	}
	expectHits(first, "the first router's choice")

	second := first.startPeer("--policy", "least_prefill")
	second.awaitState("empty", "ready")
	second.awaitState("offloading", "ready")
	// A worker's news arrives in order, so once a cordon has, its index has too.
	expect(t, "cordon", first.flotilla("cordon", "offloading").awaitExit(), 0)
	second.awaitState("offloading", "excluded")
	expect(t, "uncordon", first.flotilla("uncordon", "offloading").awaitExit(), 0)
	second.awaitState("offloading", "ready")
	expectHits(second, "a new router's choice")
}
