package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"flotilla/worker/sim"
)

// countProbes answers /health with a status, and returns a way to let probes pass.
// Probes are the worker's clock, which is how these tests let its time go by.
func (e *engine) countProbes(status int) (awaitMore func(int64)) {
	var probes atomic.Int64
	e.override("/health", func(w http.ResponseWriter, _ *http.Request) {
		probes.Add(1)
		w.WriteHeader(status)
	})
	return func(more int64) {
		e.t.Helper()
		want := probes.Load() + more
		await(e.t, func() error { return differs("enough probes", probes.Load() >= want, true) })
	}
}

func (e *engine) expectNeverUnhealthy() {
	e.t.Helper()
	expect(e.t, "times unhealthy", len(e.worker.logLines("engine is unhealthy")), 0)
}

const endlessAnswer = `"max_tokens":4000,"ignore_eos":true`

func TestTheStatedLimitAndWeightsVersionAreReported(t *testing.T) {
	t.Parallel()
	r := startRouter(t, "--policy", "round_robin")
	r.addEngine("lower", sim.Config{Instant: true}, "--max-model-len", "100", "--weights-version", "step-7")
	r.addEngine("higher", sim.Config{Instant: true}, "--max-model-len", "9000")
	expect(t, "lower", r.worker("lower").Get("[max_model_len,weights_version]").Raw, `[100,"step-7"]`)
	expect(t, "higher", r.worker("higher").Get("[max_model_len,weights_version]").Raw, `[4096,"flotilla-sim"]`)
	for _, got := range onEveryWorker(r, chatPath, chat("hi", endlessAnswer), "lower", "higher") {
		expect(t, "tokens on "+got.worker(), got.ok(t).get("usage.total_tokens").Int(), 100)
	}
}

func TestNewWeightsShowWithoutARestart(t *testing.T) {
	t.Parallel()
	r := startRouter(t)
	e := r.addEngine("a", sim.Config{Instant: true})
	e.override("/v1/models", answer(200, "application/json", `{"data":[{"id":"flotilla-sim","owned_by":"vllm","root":"step-8","max_model_len":4096}]}`))
	await(t, func() error { return differs("weights", r.worker("a").Get("weights_version").Str, "step-8") })
}

func TestAnEngineThatRestartsBetweenProbesIsReadAnew(t *testing.T) {
	t.Parallel()
	r := startRouter(t)
	e := r.addEngine("a", sim.Config{Instant: true})
	e.countProbes(200)(2)

	e.override("/version", answer(200, "application/json", `{"version":"9.9"}`))
	e.server.CloseClientConnections()
	await(t, func() error { return differs("version", r.worker("a").Get("engine_version").Str, "9.9") })
}

func TestTheHealthPortFollowsTheWorker(t *testing.T) {
	t.Parallel()
	r := startRouter(t)
	e, port := startEngine(t, sim.Config{Instant: true}), freePort(t)
	awaitHealth := func(want string) {
		t.Helper()
		await(t, func() error {
			got := get(t, "http://127.0.0.1:"+port+"/readiness")
			return differs("readiness", fmt.Sprint(got.status, " ", got.body), want+"\n")
		})
		get(t, "http://127.0.0.1:"+port+"/liveness").ok(t)
	}
	e.inject(`{"health_status":503}`)
	worker := r.startWorker("a", "--engine-url", e.url, "--health-port", port)
	worker.awaitLog("listening")
	awaitHealth("503 starting")
	e.inject(`{}`)
	awaitHealth("200 ready")
	e.inject(`{"health_status":503}`)
	awaitHealth("503 unhealthy")
	e.inject(`{"hold_after_tokens":2}`)
	awaitHealth("200 ready")
	r.awaitState("a", "ready")
	openStream(t, r.api+chatPath, chat("hi", withUsage))
	worker.signal(syscall.SIGTERM)
	awaitHealth("503 draining")
}

func TestAFailingHealthRouteIsOutweighedByProgress(t *testing.T) {
	t.Parallel()
	for _, streamed := range []string{`"stream":true`, `"stream":false`} {
		t.Run(streamed, func(t *testing.T) {
			t.Parallel()
			r := startRouter(t)
			e := r.addEngine("a", sim.Config{StepTime: 20 * time.Millisecond}, "--stall-timeout", "2s")
			leave := begin(t, r.api+chatPath, chat("hi", endlessAnswer, streamed))
			e.awaitStat("running", 1)
			e.countProbes(503)(6)
			e.expectNeverUnhealthy()
			expect(t, "running", e.stat("running"), 1)
			leave()
			r.awaitState("a", "unhealthy")
		})
	}
}

func TestAHangingHealthRouteIsOutweighedByProgress(t *testing.T) {
	t.Parallel()
	r := startRouter(t)
	e := r.addEngine("a", sim.Config{StepTime: 100 * time.Millisecond})
	begin(t, r.api+chatPath, chat("hi", endlessAnswer, `"stream":true`))
	e.awaitStat("running", 1)
	var probes atomic.Int64
	e.override("/health", func(_ http.ResponseWriter, request *http.Request) {
		probes.Add(1)
		<-request.Context().Done()
	})
	await(t, func() error { return differs("a fourth probe has come", probes.Load() >= 4, true) })
	e.expectNeverUnhealthy()
	expect(t, "running", e.stat("running"), 1)
}

func TestAStalledEngineIsOutUntilItProducesAToken(t *testing.T) {
	t.Parallel()
	for _, streamed := range []string{`"stream":true`, `"stream":false`} {
		t.Run(streamed, func(t *testing.T) {
			t.Parallel()
			r := startRouter(t, "--max-attempts", "1")
			e := r.addEngine("a", sim.Config{Instant: true}, "--stall-timeout", "1s")
			e.inject(`{"hold":true}`)
			expectIn(t, r.post(chatPath, chat("hi", streamed)).body, "the engine has stalled")
			r.awaitState("a", "unhealthy")
			expectIn(t, r.worker("a").Get("reason").Str, "made no progress for 1s")
			e.awaitStat("aborted", 1)

			e.countProbes(200)(3)
			expect(t, "state while probes pass", r.worker("a").Get("state").Str, "unhealthy")
			e.inject("{}")
			r.awaitState("a", "ready")
			r.post(chatPath, chat("hi")).ok(t)
		})
	}
}

func TestALaunchedEngineThatStallsOrStaysUnhealthyIsRestarted(t *testing.T) {
	t.Parallel()
	r := startRouter(t)
	s := writeScript(t, "run", `note sim $$; exec $SIM --port "$PORT"`)
	e := r.launch("a", "--stall-timeout", "1s", "--stop-timeout", "100ms", "--", s.path)
	e.inject(`{"hold_after_tokens":2}`)
	resumed := r.post(chatPath, chat("hi", withUsage))
	expect(t, "the stream that stalled", resumed.finish()+resumed.get("metrics.routing.attempts").Raw, "stop2")
	expectIn(t, e.worker.log(), "stalled")
	e.worker.awaitLogCount("engine is ready", 2)

	e.inject(`{"health_status":503}`)
	e.worker.awaitLogCount("engine is ready", 3)
	awaitGone(t, s.pids("sim")[:2]...)
	r.awaitState("a", "ready")
	r.post(chatPath, chat("hi")).ok(t)
}

func TestASilentCallIsNotJudgedWithoutCounters(t *testing.T) {
	t.Parallel()
	r := startRouter(t)
	e := r.addEngine("a", sim.Config{Instant: true, DisableLogStats: true}, "--stall-timeout", "1s")
	e.inject(`{"hold":true}`)
	replies := make(chan reply)
	go func() { replies <- r.post(chatPath, chat("hi")) }()
	e.awaitStat("running", 1)
	e.countProbes(200)(5)
	e.inject("{}")
	(<-replies).ok(t)
	e.expectNeverUnhealthy()
}

func TestASlowClientIsNoStall(t *testing.T) {
	t.Parallel()
	r := startRouter(t)
	e := r.addEngine("a", sim.Config{Instant: true}, "--stall-timeout", "1s")
	const chunks = 500 // of 64 KB, which is more than the buffers on the way hold
	events := make(chan string, chunks+3)
	chunk := chatChunk(fmt.Sprintf(`{"content":%q}`, strings.Repeat("x", 64<<10)))
	for range chunks {
		events <- chunk
	}
	events <- chatChunk("{}", "stop")
	events <- usageChunk(1, chunks)
	events <- "[DONE]"
	close(events)
	e.override(chatPath, streamFrom(events))

	s := openStream(t, r.api+chatPath, chat("hi", withUsage))
	e.countProbes(200)(5)
	expect(t, "the engine is held up", len(events) > 0, true)
	expect(t, "tokens", s.rest().get("usage.completion_tokens").Int(), chunks)
	e.expectNeverUnhealthy()
}

func TestClientErrorsDoNotMarkAWorkerBad(t *testing.T) {
	t.Parallel()
	r := startRouter(t)
	e := r.addEngine("a", sim.Config{Instant: true})
	for range 100 {
		expect(t, "status", r.post(chatPath, `{"messages":7}`).status, 400)
	}
	r.post(chatPath, chat("hi")).ok(t)
	e.expectNeverUnhealthy()
}

func TestAStallEndsADrainAndTellsCallsWhy(t *testing.T) {
	t.Parallel()
	r := startRouter(t, "--no-worker-timeout", "1s")
	e := r.addEngine("a", sim.Config{Instant: true}, "--drain-timeout", "50ms", "--stall-timeout", "2s")
	e.inject(`{"hold_after_tokens":2}`)
	s := openStream(t, r.api+chatPath, chat("hi", withUsage))
	e.worker.stop()
	expectIn(t, s.rest().body, "the engine has stalled")
	e.awaitStat("aborted", 1)
}

func TestEachRankOfAnAttachedEngineReportsItsOwnLoad(t *testing.T) {
	t.Parallel()
	r := startRouter(t)
	e := startEngine(t, sim.Config{Instant: true, DataParallelSize: 2})
	r.startWorker("a", "--engine-url", e.url)
	e.inject(`{"hold":true}`)
	for _, rank := range "00011111" {
		begin(t, e.url+chatPath, chat("hi"), "X-Data-Parallel-Rank", string(rank))
	}
	for name, load := range map[string]string{"a-rank0": "[3,3]", "a-rank1": "[5,5]"} {
		await(t, func() error {
			return differs(name+"'s load", r.worker(name).Get("[engine_running,sequences]").Raw, load)
		})
	}
}

// The simulator stands in for SGLang, whose adapters need to know the LoRA names.
func TestEachRankLearnsOfANewLoRAAdapter(t *testing.T) {
	t.Parallel()
	r := startRouter(t, "--policy", "round_robin")
	e := startEngine(t, sim.Config{Instant: true, DataParallelSize: 2, ServedModelNames: []string{"base", "base:sql"}})
	list := func(adapters string) {
		e.override("/v1/models", answer(200, "application/json", `{"data":[{"id":"base","owned_by":"sglang"}`+adapters+`]}`))
	}
	list("")
	e.override("/model_info", answer(200, "application/json", `{"model_path":"base","is_generation":true}`))
	e.override("/server_info", answer(200, "application/json", `{"max_req_input_len":4000,"dp_size":2}`))
	r.startWorker("a", "--engine-url", e.url)
	awaitModels := func(want string) {
		await(t, func() error {
			return differs("models", get(t, r.admin+"/workers").get(`workers.#(state=="ready")#.models`).Raw, want)
		})
	}
	awaitModels(`[["base"],["base"]]`)
	list(`,{"id":"sql","owned_by":"sglang","parent":"base"}`)
	awaitModels(`[["base","sql"],["base","sql"]]`)
	// The simulator would refuse the bare name, which SGLang serves from the base model.
	for _, got := range onEveryWorker(r, completionPath, completion("hi", `"model":"sql"`), "a-rank0", "a-rank1") {
		expect(t, "model", got.ok(t).get("model").Str, "sql")
	}
}

func TestAWorkerThatIsToldToDrainIsNotReady(t *testing.T) {
	t.Parallel()
	r, port := startRouter(t), freePort(t)
	e := r.addEngine("a", sim.Config{Instant: true}, "--health-port", port)
	e.inject(`{"hold_after_tokens":2}`)
	openStream(t, r.api+chatPath, chat("hi", withUsage))
	post(t, r.admin+"/workers/a/drain", "")
	await(t, func() error {
		return differs("readiness", get(t, "http://127.0.0.1:"+port+"/readiness").body, "draining\n")
	})
}

func TestTheSimulatorTakesNewWeights(t *testing.T) {
	t.Parallel()
	r := startRouter(t)
	r.addEngine("a", sim.Config{Instant: true})
	got := r.steer("update_weights_from_disk", `{"model_path":"/ckpt/step-7","weight_version":"7"}`).ok(t)
	expect(t, "statuses", got.get("results.0.calls.#.status").Raw, "[200,200,200]")
}

func TestARouterIsNotTakenForAnEngine(t *testing.T) {
	t.Parallel()
	r := startRouter(t)
	r.addEngine("a", sim.Config{Instant: true})
	r.startWorker("loop", "--engine-url", r.api)
	await(t, func() error {
		return differs("the reason is shown", strings.Contains(r.worker("loop").Get("reason").Str, "a Flotilla router answers there"), true)
	})
	expect(t, "state", r.worker("loop").Get("state").Str, "starting")
}
