package e2e

import (
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/tidwall/gjson"

	"flotilla/worker/sim"
)

func TestAnAdapterThatAnEngineLoadsOnFirstUseIsServed(t *testing.T) {
	t.Parallel()
	r := startRouter(t)
	r.addEngine("plain", sim.Config{Instant: true})
	e := startEngine(t, sim.Config{Instant: true})
	e.override("/v1/load_lora_adapter", answer(http.StatusMethodNotAllowed, "text/plain", ""))
	e.worker = r.attach("resolving", e.url)
	e.override(chatPath, answer(200, "application/json", `{"choices":[{"index":0}]}`))
	e.override("/tokenize", func(w http.ResponseWriter, request *http.Request) {
		switch gjson.Get(textOfBody(request), "model").Str {
		case "absent":
			answer(404, "application/json", `{"error":{"message":"no such model"}}`)(w, request)
			return
		case "broken":
			answer(400, "application/json", `{"error":{"message":"found but could not be loaded"}}`)(w, request)
			return
		case "lora":
			e.override("/v1/models", answer(200, "application/json",
				`{"data":[{"id":"flotilla-sim","owned_by":"vllm","root":"flotilla-sim","max_model_len":4096},{"id":"lora","parent":"flotilla-sim"}]}`))
		}
		answer(200, "application/json", `{"count":1}`)(w, request)
	})

	r.post(chatPath, chat("hi", `"model":"absent"`)).refused(t, 404, "Known models: flotilla-sim")
	r.post(chatPath, chat("hi", `"model":"taken-but-never-listed"`)).refused(t, 404, "Known models: flotilla-sim")
	r.post(chatPath, chat("hi", `"model":"broken"`)).refused(t, 400, "could not be loaded")
	expect(t, "the first use", r.post(chatPath, chat("hi", `"model":"lora"`)).ok(t).worker(), "resolving")
}

func TestSearchesForAdaptersAreSharedAndBounded(t *testing.T) {
	t.Parallel()
	const most = 32
	r, e := startRouter(t), startEngine(t, sim.Config{Instant: true})
	e.override("/v1/load_lora_adapter", answer(http.StatusMethodNotAllowed, "text/plain", ""))
	r.attach("resolving", e.url)
	var searches atomic.Int32
	giveUp := make(chan struct{})
	e.override("/tokenize", func(w http.ResponseWriter, request *http.Request) {
		searches.Add(1)
		select {
		case <-giveUp:
		case <-t.Context().Done():
		}
		answer(404, "application/json", `{"error":{"message":"no such model"}}`)(w, request)
	})
	var clients sync.WaitGroup
	for i := range 2 * most {
		clients.Go(func() {
			expect(t, "status", r.post(chatPath, chat("hi", fmt.Sprintf(`"model":"name-%d"`, i%most))).status, http.StatusNotFound)
		})
	}
	await(t, func() error { return differs("searches", searches.Load(), most) })
	r.post(chatPath, chat("hi", `"model":"one more"`)).refused(t, 503, "already looking")
	r.post(chatPath, chat("hi")).ok(t)
	expect(t, "searches", searches.Load(), most)
	close(giveUp)
	clients.Wait()
	r.post(chatPath, chat("hi", `"model":"one more"`)).refused(t, 404, "Known models")
}
