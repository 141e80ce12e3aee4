package e2e

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"flotilla/worker/sim"
)

const twentyTokens = `"temperature":0,"max_tokens":20,"ignore_eos":true`

// heldStream returns a chat that stands still on the engine after a few tokens.
func (r *router) heldStream(e *engine, fields ...string) *stream {
	r.t.Helper()
	e.inject(`{"hold_after_tokens":3}`)
	s := openStream(r.t, r.api+chatPath, chat("hi", append(fields, withUsage, twentyTokens)...))
	s.until(`"content":" `)
	return s
}

// expectNotContinued requires a stream that ends with an error which gives the reason.
func expectNotContinued(t *testing.T, got reply, reason string) {
	t.Helper()
	if !strings.Contains(got.get("error.message").Str, reason) || strings.Contains(got.body, "[DONE]") || got.finish() != "" {
		t.Errorf("want an error that says %q:\n%s", reason, got.body)
	}
}

func (r *router) awaitVariants(model, want string) {
	r.t.Helper()
	r.awaitInStatus(fmt.Sprintf("models.#(id==%q).variants.#.[workers,differs_in]", model), want)
}

// loadAtOwnPort changes the simulator's weights behind its worker's back.
func (e *engine) loadAtOwnPort(path string) {
	e.t.Helper()
	post(e.t, e.url+"/collective_rpc", fmt.Sprintf(`{"method":"reload_weights","kwargs":{"weights_path":%q}}`, path)).ok(e.t)
}

func TestAStreamIsNotSplicedFromTwoModelsOfOneName(t *testing.T) {
	t.Parallel()
	for difference, config := range map[string]sim.Config{
		"weights": {Weights: "other"}, "tokenizer": {Uncased: true}, "chat template": {SystemPrompt: "Be kind."},
	} {
		t.Run(difference, func(t *testing.T) {
			t.Parallel()
			r := startRouter(t)
			first := r.addEngine("a", sim.Config{Instant: true})
			s := r.heldStream(first)
			other := r.addEngine("b", config)
			expect(t, "workers", r.inStatus("models.0.variants.#.workers"), `[["a"],["b"]]`)
			expect(t, "the difference is in /status", strings.Contains(r.inStatus("models.0.variants.1.differs_in"), difference), true)
			r.awaitLog("workers of one model differ; no answer will move between them")
			command := start(t, "status", "--admin-url", r.admin)
			awaitShown(command, "flotilla-sim on b differs from that on a in its ")
			awaitShown(command, difference)

			before := other.stat("received")
			first.worker.kill()
			expectNotContinued(t, s.rest(), difference)
			expect(t, "requests on the other model", other.stat("received"), before)
		})
	}
}

func TestEqualWeightsUnderAnotherPathAndDateContinueAStream(t *testing.T) {
	t.Parallel()
	r := startRouter(t)
	names := []string{"chat"}
	first := r.addEngine("a", sim.Config{Model: "/mnt/a", ServedModelNames: names, SystemPrompt: "Today is Monday, 9 Nov 2026."})
	s := r.heldStream(first)
	r.addEngine("b", sim.Config{Model: "org/model", ServedModelNames: names, SystemPrompt: "Today is Tuesday, 15 Dec 2026."})
	r.addEngine("c", sim.Config{Model: "org/model", ServedModelNames: names, Weights: "other", SystemPrompt: "Today is Friday, 1 Jan 2027."})
	r.awaitVariants("chat", `[[["a","b"]],[["c"],["weights"]]]`)
	first.worker.kill()
	got := s.rest()
	expect(t, "workers", got.get("metrics.routing.workers").Raw, `["a","b"]`)
	expect(t, "text", got.text(), uncutText(t, first))
}

func uncutText(t *testing.T, e *engine, fields ...string) string {
	e.inject(`{}`)
	return post(t, e.url+chatPath, chat("hi", append(fields, twentyTokens)...)).ok(t).text()
}

func TestTheSamplesOfARequestComeFromOneModel(t *testing.T) {
	t.Parallel()
	r := startRouter(t, "--policy", "round_robin")
	r.addEngine("a", sim.Config{Instant: true})
	r.addEngine("b", sim.Config{Instant: true, Weights: "other"})
	r.addEngine("c", sim.Config{Instant: true})
	for range 6 {
		got := r.post(chatPath, chat("hi", twentyTokens, `"n":6`)).ok(t)
		workers := got.get("metrics.routing.workers").Raw
		expect(t, "the workers "+workers+" are alike", workers == `["b"]` || workers == `["a","c"]` || workers == `["c","a"]`, true)
		for i := range 6 {
			text, _ := got.choice(i)
			expect(t, "a greedy sample", text, got.text())
		}
	}
}

func TestAnUpdateOfWeightsPartsEnginesUntilBothHaveHadIt(t *testing.T) {
	t.Parallel()
	r := startRouter(t)
	first := r.addEngine("a", sim.Config{Instant: true})
	s := r.heldStream(first)
	second := r.addEngine("b", sim.Config{Instant: true})
	r.steer("update_weights_from_disk?worker=b", `{"model_path":"/ckpt/2"}`).ok(t)
	expect(t, "as the call returns", r.inStatus("models.0.variants.#.differs_in"), `[["weights"]]`)
	expect(t, "the version has changed", strings.HasPrefix(r.worker("b").Get("weights_version").Str, "flotilla-sim+"), true)
	first.worker.kill()
	expectNotContinued(t, s.rest(), "weights")

	r.awaitState("a", "")
	s = r.heldStream(second)
	r.addEngine("c", sim.Config{Instant: true})
	r.steer("update_weights_from_disk?worker=c", `{"model_path":"/ckpt/2"}`).ok(t)
	second.worker.kill()
	expect(t, "text", s.rest().text(), uncutText(t, second))
}

func TestADeclaredVersionPartsWeightsThatMeasureAlike(t *testing.T) {
	t.Parallel()
	r := startRouter(t)
	first := r.addEngine("a", sim.Config{Instant: true})
	s := r.heldStream(first)
	other := r.addEngine("b", sim.Config{Instant: true})
	post(t, other.url+"/update_weight_version", `{"new_version":"7"}`).ok(t)
	first.worker.kill()
	expectNotContinued(t, s.rest(), "declared version")
	expect(t, "the version", r.worker("b").Get("weights_version").Str, "flotilla-sim@7")
}

func TestTheNextEngineIsMeasuredJustBeforeItContinues(t *testing.T) {
	t.Parallel()
	r := startRouter(t)
	first := r.addEngine("a", sim.Config{Instant: true})
	s := r.heldStream(first)
	other := r.addEngine("b", sim.Config{Instant: true})
	other.loadAtOwnPort("/ckpt/2")
	first.worker.kill()
	expectNotContinued(t, s.rest(), "weights")
}

func TestAnUpdateAtTheEnginesOwnPortIsNoticedWhileItServes(t *testing.T) {
	t.Parallel()
	r := startRouter(t, "--policy", "round_robin")
	r.addEngine("a", sim.Config{Instant: true})
	r.addEngine("b", sim.Config{Instant: true}).loadAtOwnPort("/ckpt/2")
	await(t, func() error {
		r.post(chatPath, chat("hi", withUsage, twentyTokens)).ok(t)
		return differs("differences", r.inStatus("models.0.variants.#.differs_in"), `[["weights"]]`)
	})
}

func TestAStreamThatRanThroughAnUpdateEndsWhereItIs(t *testing.T) {
	t.Parallel()
	for _, cut := range []bool{false, true} {
		r := startRouter(t)
		first := r.addEngine("a", sim.Config{Instant: true})
		s := r.heldStream(first)
		r.addEngine("old", sim.Config{Instant: true})
		r.addEngine("new", sim.Config{Instant: true})
		r.steer("pause?mode=keep").ok(t)
		r.steer("update_weights_from_disk?worker=a&worker=new", `{"model_path":"/ckpt/2","weight_version":"2"}`).ok(t)
		r.steer("resume").ok(t)
		r.awaitVariants("flotilla-sim", `[[["a","new"]],[["old"],["weights","declared version"]]]`)
		if cut {
			first.worker.kill()
			expectNotContinued(t, s.rest(), "weights changed while it ran")
		} else {
			first.inject(`{}`)
			expect(t, "finish", s.rest().finish(), "length")
		}
	}
}

func TestAPauseAloneLeavesAStreamFreeToMove(t *testing.T) {
	t.Parallel()
	r := startRouter(t)
	first := r.addEngine("a", sim.Config{Instant: true})
	s := r.heldStream(first)
	r.addEngine("b", sim.Config{Instant: true})
	r.steer("pause?mode=keep").ok(t)
	r.steer("resume").ok(t)
	first.worker.kill()
	expect(t, "text", s.rest().text(), uncutText(t, first))
}

func TestWeightsThatCannotBeMeasuredEqualOnlyThemselves(t *testing.T) {
	t.Parallel()
	for _, status := range []int{http.StatusBadRequest, http.StatusInternalServerError} {
		f := startCuttingFleet(t, sim.Config{}, func(e *engine) { e.override(probes, answer(status, "application/json", `{}`)) })
		expect(t, "measured", f.inStatus("models.0.variants.#.measured"), "[false]")
		body := chat("hi", withUsage, twentyTokens)
		got := f.cut(chatPath, body, `"cut_after_tokens":4`)
		expect(t, "answer", answerOf(got), answerOf(f.post(chatPath, body)))
		expect(t, "workers and attempts", got.get("metrics.routing.[workers.#,attempts]").Raw, "[1,2]")
		expect(t, "workers of a split request", f.post(chatPath, chat("hi", `"n":6`)).ok(t).get("metrics.routing.workers.#").Int(), 1)
	}
}

func TestAMeasurementThatComesLateFreesARunningStream(t *testing.T) {
	t.Parallel()
	r := startRouter(t)
	first := startEngine(t, sim.Config{Instant: true})
	first.override(probes, answer(http.StatusServiceUnavailable, "application/json", `{}`))
	first.worker = r.attach("a", first.url)
	s := r.heldStream(first)
	r.addEngine("b", sim.Config{Instant: true})
	first.override(probes, nil)
	r.awaitVariants("flotilla-sim", `[[["a","b"]]]`)
	first.worker.kill()
	expect(t, "text", s.rest().text(), uncutText(t, first))
}

func (r *router) withAdapter(name, path, weights string) (e *engine, swap func(weights string)) {
	return r.withSecondModel(name, fmt.Sprintf(`"parent":"base","root":%q`, path), weights)
}

// withSecondModel starts an engine that lists `sql` with these fields. That model's probes go to
// a simulator with its weights, which swap replaces.
func (r *router) withSecondModel(name, fields, weights string) (e *engine, swap func(weights string)) {
	config := sim.Config{Instant: true, ServedModelNames: []string{"base", "sql"}}
	e = startEngine(r.t, config)
	e.override("/v1/models", answer(200, "application/json", fmt.Sprintf(
		`{"data":[{"id":"base","owned_by":"vllm","max_model_len":4096},{"id":"sql",%s}]}`, fields)))
	var adapter atomic.Pointer[engine]
	swap = func(weights string) {
		config.Weights = weights
		adapter.Store(startEngine(r.t, config))
	}
	swap(weights)
	e.override(probes, func(w http.ResponseWriter, request *http.Request) {
		body, _ := io.ReadAll(request.Body)
		serving := e
		if bytes.Contains(body, []byte(`"model":"sql"`)) {
			serving = adapter.Load()
		}
		again := httptest.NewRequest(request.Method, request.URL.Path, bytes.NewReader(body))
		again.Header = request.Header
		serving.simulator.ServeHTTP(w, again)
	})
	e.worker = r.attach(name, e.url)
	return e, swap
}

func TestAdaptersOfOneNameAreToldApart(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ path, weights, fields, refusal string }{
		"the same adapter":      {"/lora/1", "one", `"model":"sql"`, ""},
		"another path":          {"/lora/2", "one", `"model":"sql"`, "adapter path"},
		"the same path":         {"/lora/1", "two", `"model":"sql"`, "in their weights"},
		"their base":            {"/lora/2", "two", `"model":"base"`, ""},
		"chosen by other means": {"/lora/2", "two", `"model":"base","lora_path":"sql"`, "is known to have the weights"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := startRouter(t)
			first, _ := r.withAdapter("a", "/lora/1", "one")
			s := r.heldStream(first, c.fields)
			r.withAdapter("b", c.path, c.weights)
			first.worker.kill()
			if got := s.rest(); c.refusal != "" {
				expectNotContinued(t, got, c.refusal)
			} else {
				expect(t, "text", got.text(), uncutText(t, first))
			}
		})
	}
}

func TestAnAdapterThatWasReloadedInPlaceContinuesNothingOld(t *testing.T) {
	t.Parallel()
	r := startRouter(t)
	first, _ := r.withAdapter("a", "/lora/1", "one")
	s := r.heldStream(first, `"model":"sql"`)
	_, swap := r.withAdapter("b", "/lora/1", "one")
	expect(t, "cordon", post(t, r.admin+"/workers/a/cordon", "").status, http.StatusNoContent)
	r.awaitState("a", "excluded")
	r.post(chatPath, chat("hi", withUsage, `"model":"sql"`)).ok(t)
	r.awaitInStatus(`models.#(id=="sql").variants.#.measured`, "[true]")
	swap("two")
	first.worker.kill()
	expectNotContinued(t, s.rest(), "in their weights")
}

func TestAFurtherModelOfAnEngineIsNoAliasOfItsFirst(t *testing.T) {
	t.Parallel()
	const further = `"root":"/other"`
	r := startRouter(t)
	first, _ := r.withSecondModel("a", further, "one")
	s := r.heldStream(first, `"model":"sql"`)
	r.withSecondModel("b", further, "two")
	first.worker.kill()
	expectNotContinued(t, s.rest(), "in their weights")
}
