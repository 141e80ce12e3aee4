package e2e

import (
	"strings"
	"testing"

	"flotilla/worker/sim"
)

func TestEachModelHasItsOwnWorkersLimitAndBounds(t *testing.T) {
	t.Parallel()
	r := startRouter(t)
	r.addEngine("a", sim.Config{Instant: true, Model: "org/first", ServedModelNames: []string{"first", "alias"}, MaxModelLen: 1000})
	expect(t, "without a model in a fleet of one", r.post(chatPath, chat("hi")).ok(t).worker(), "a")
	r.addEngine("b", sim.Config{Instant: true, Model: "second", MaxModelLen: 100})

	expect(t, "models", get(t, r.api+"/v1/models").get("data.#.[id,max_model_len]").Raw, `[["alias",1000],["first",1000],["second",100]]`)
	for model, worker := range map[string]string{"first": "a", "alias": "a", "second": "b"} {
		expect(t, model+"'s worker", r.post(chatPath, chat("hi", `"model":"`+model+`"`)).ok(t).worker(), worker)
	}
	r.post(chatPath, chat(words(500), `"model":"alias"`)).ok(t)
	expect(t, "a long prompt for the small model", r.post(chatPath, chat(words(500), `"model":"second"`)).status, 400)
	for body, status := range map[string]int{chat("hi"): 400, chat("hi", `"model":"third"`): 404} {
		got := r.post(chatPath, body)
		expect(t, "status", got.status, status)
		expect(t, "lists the models", strings.Contains(got.body, "alias, first, second"), true)
	}
	expect(t, "bounds", r.scrape().bounds(tokenHistograms[0], `model_name="second"`), "1.0 2.0 5.0 10.0 20.0 50.0 100.0 +Inf")
	expect(t, "the weights", r.worker("a").Get("weights_version").Str, "org/first")
	expect(t, "the weights in a reply", r.post(chatPath, chat("hi", `"model":"first"`)).get("metrics.routing.weights_version").Str, "org/first")
}

func TestAnAdapterGoesToTheWorkersThatHaveLoadedIt(t *testing.T) {
	t.Parallel()
	r := startRouter(t)
	r.addEngine("plain", sim.Config{Instant: true})
	tuned := r.addEngine("tuned", sim.Config{Instant: true, ServedModelNames: []string{"flotilla-sim"}})
	request := chat("hi", `"model":"lora"`)
	expect(t, "before it is loaded", r.post(chatPath, request).status, 404)

	tuned.override(chatPath, answer(200, "application/json", `{"choices":[{"index":0}]}`))
	tuned.override("/v1/models", answer(200, "application/json",
		`{"data":[{"id":"flotilla-sim","owned_by":"vllm","root":"flotilla-sim","max_model_len":4096},{"id":"lora","parent":"flotilla-sim","max_model_len":null}]}`))
	await(t, func() error { return differs("status", r.post(chatPath, request).status, 200) })
	for range 10 {
		expect(t, "worker", r.post(chatPath, request).worker(), "tuned")
	}
	r.post(chatPath, chat("an adapter is no second model")).ok(t)

	tuned.override("/v1/models", nil)
	await(t, func() error { return differs("status once it is unloaded", r.post(chatPath, request).status, 404) })
}

func TestASmallWorkerIsLoggedOrExcluded(t *testing.T) {
	t.Parallel()
	r := startRouter(t, "--min-model-len", "1000")
	r.addEngine("large", sim.Config{Instant: true, MaxModelLen: 4096})
	medium := r.addEngine("medium", sim.Config{Instant: true, MaxModelLen: 1000})
	expect(t, "log", r.awaitLog("fleet limit fell").Get("[from,to,caused_by]").Raw, `[4096,1000,"medium"]`)
	medium.worker.stop()
	expect(t, "log", r.awaitLog("fleet limit rose").Get("[from,to,caused_by]").Raw, `[1000,4096,"medium"]`)

	r.startWorker("small", "--engine-url", startEngine(t, sim.Config{Instant: true, MaxModelLen: 999}).url)
	r.awaitState("small", "excluded")
	expect(t, "limit", r.limit(), 4096)
	for range 10 {
		expect(t, "worker", r.post(chatPath, chat("hi")).worker(), "large")
	}
}
