package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"flotilla/worker/sim"
)

// flotilla runs a command to its end.
func (r *router) flotilla(command string, args ...string) *process {
	return start(r.t, command, append(args, "--admin-url", r.admin)...)
}

func TestNoStreamIsLostWithItsEngineOrWorker(t *testing.T) {
	t.Parallel()
	for name, fail := range map[string]func(*router, *engine){
		"engine killed": func(_ *router, e *engine) { e.crash() },
		"worker killed": func(_ *router, e *engine) { e.worker.kill() },
		"worker frozen": func(_ *router, e *engine) { e.worker.signal(syscall.SIGSTOP) },
		"drain deadline": func(r *router, e *engine) {
			expect(r.t, "drain --wait", r.flotilla("drain", "doomed", "--wait").awaitExit(), 0)
			expect(r.t, "the worker's exit code", e.worker.awaitExit(), 0)
		},
		"engine stalled": func(*router, *engine) {},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := startRouter(t)
			flags := []string{"--drain-timeout", "10ms"}
			if name == "engine stalled" {
				flags = []string{"--stall-timeout", "2s"}
			}
			survivor := r.addEngine("survivor", sim.Config{Instant: true})
			doomed := r.addEngine("doomed", sim.Config{Instant: true}, flags...)
			request := func(i int) string {
				return chat(fmt.Sprint("question ", i), []string{withUsage, `"stream":false`}[i%5/4])
			}
			doomed.inject(`{"hold_after_tokens":7}`)
			expect(t, "cordon", r.flotilla("cordon", "survivor").awaitExit(), 0)
			replies := make([]reply, 40)
			var clients sync.WaitGroup
			for i := range replies {
				clients.Go(func() { replies[i] = r.post(chatPath, request(i)) })
			}
			await(t, func() error { return differs("some have begun", doomed.stat("received") > 40, true) })
			expect(t, "uncordon", r.flotilla("uncordon", "survivor").awaitExit(), 0)
			fail(r, doomed)
			clients.Wait()
			for i, got := range replies {
				expect(t, "answer", answerOf(got), answerOf(post(t, survivor.url+chatPath, request(i))))
			}
			expect(t, "some were tried again", r.scrape().sum("flotilla_attempts_total") > 40, true)
			// This stalled engine still gives first tokens, so it is soon back.
			if name == "engine stalled" {
				doomed.worker.awaitLog("engine is unhealthy")
			} else {
				await(t, func() error {
					return differs("the failed worker is ready", r.worker("doomed").Get("state").Str == "ready", false)
				})
			}
			r.awaitIdle()
		})
	}
}

func TestTheBudgetOfAttemptsIsExact(t *testing.T) {
	t.Parallel()
	r := startRouter(t, "--max-attempts", "2")
	var calls [3]atomic.Int64
	for i := range calls {
		r.addEngine(fmt.Sprint("w", i), sim.Config{Instant: true}).override(chatPath, func(w http.ResponseWriter, request *http.Request) {
			calls[i].Add(1)
			answer(500, "application/json", `{"error":{"message":"broken"}}`)(w, request)
		})
	}
	got := r.post(chatPath, chat(words(500)))
	expect(t, "reply", fmt.Sprint(got.status, got.body), `500{"error":{"message":"broken"}}`)
	expect(t, "calls", calls[0].Load()+calls[1].Load()+calls[2].Load(), 2)
	expect(t, "most calls on one worker", max(calls[0].Load(), calls[1].Load(), calls[2].Load()), 1)
}

func TestARequestThatKillsEnginesIsQuarantined(t *testing.T) {
	t.Parallel()
	r := startRouter(t, "--max-attempts", "2")
	var killed atomic.Int64
	for i := range 4 {
		e := r.addEngine(fmt.Sprint("w", i), sim.Config{Instant: true})
		// It dies under all three parts at once, so that each crash cuts the same calls.
		var parts atomic.Int64
		e.override(completionPath, func(_ http.ResponseWriter, request *http.Request) {
			if parts.Add(1) == 3 {
				killed.Add(1)
				e.crash()
			}
			<-request.Context().Done()
		})
	}
	for range 3 {
		expect(t, "status", r.post(completionPath, completion(words(2000), `"n":3`)).status, http.StatusUnprocessableEntity)
	}
	expect(t, "engines killed", killed.Load(), 2)
	r.post(chatPath, chat("another request")).ok(t)
	expect(t, "refusals", r.scrape().sum("flotilla_refusals_total", `reason="quarantined"`), 3)
}

func TestAWorkerThatFailsQuicklyLosesItsTrafficAndWinsItBack(t *testing.T) {
	t.Parallel()
	r := startRouter(t)
	failing := r.addEngine("failing", sim.Config{Instant: true})
	r.addEngine("sound", sim.Config{Instant: true})
	failing.inject(`{"status":500}`)
	requests := 0
	await(t, func() error {
		requests++
		expect(t, "worker", r.post(chatPath, chat(fmt.Sprint(requests))).ok(t).worker(), "sound")
		return differs("resting", r.worker("failing").Get("resting").Bool(), true)
	})
	failing.inject("{}")
	await(t, func() error {
		requests++
		return differs("worker", r.post(chatPath, chat(fmt.Sprint(requests))).ok(t).worker(), "failing")
	})
}

func TestACordonHoldsForEveryRouter(t *testing.T) {
	t.Parallel()
	r := startRouter(t)
	small := r.addEngine("small", sim.Config{Instant: true, MaxModelLen: 512})
	small.inject(`{"hold_after_tokens":2}`)
	running := openStream(t, r.api+chatPath, chat("hi", withUsage))
	r.addEngine("large", sim.Config{Instant: true})
	peer := r.startPeer()
	peer.awaitState("small", "ready")
	peer.awaitState("large", "ready")

	cordon := peer.flotilla("cordon", "small", "--wait")
	r.awaitState("small", "excluded")
	expect(t, "limit", r.limit(), 4096)
	for i := range 10 {
		expect(t, "worker", r.post(chatPath, chat(fmt.Sprint(i))).worker(), "large")
	}
	expect(t, "--wait is still waiting", cordon.running(), true)
	small.inject("{}")
	expect(t, "attempts of the running stream", running.rest().get("metrics.routing.attempts").Int(), 1)
	expect(t, "exit code", cordon.awaitExit(), 0)

	expect(t, "from a web page", post(t, r.admin+"/workers/small/uncordon", "", "Sec-Fetch-Site", "cross-site").status, http.StatusForbidden)
	expect(t, "exit code", r.flotilla("uncordon", "small").awaitExit(), 0)
	peer.awaitState("small", "ready")
	if unknown := r.flotilla("drain", "nobody"); unknown.awaitExit() == 0 || !strings.Contains(unknown.log(), "no worker named") {
		t.Errorf("draining nobody: %s", unknown.log())
	}
}

func TestARouterFailsReadinessBeforeItStopsServing(t *testing.T) {
	t.Parallel()
	r := startRouter(t, "--drain-delay", "1h", "--drain-timeout", "1h")
	r.addEngine("a", sim.Config{Instant: true})
	get(t, r.api+"/readiness").ok(t)
	r.signal(syscall.SIGTERM)
	await(t, func() error { return differs("/readiness", get(t, r.api+"/readiness").status, 503) })
	get(t, r.api+"/liveness").ok(t)
	r.post(chatPath, chat("hi")).ok(t)
}

func TestAWorkerRestartedTwentyTimesUnderLoadServesEachTime(t *testing.T) {
	t.Parallel()
	r := startRouter(t, "--max-attempts", "30")
	e := startEngine(t, sim.Config{Speed: 3})
	stop := make(chan struct{})
	var clients sync.WaitGroup
	for client := range 4 {
		body := chat(fmt.Sprint("client ", client), withUsage)
		want := answerOf(post(t, e.url+chatPath, body))
		clients.Go(func() {
			for !t.Failed() {
				expect(t, "answer", answerOf(r.post(chatPath, body)), want)
				select {
				case <-stop:
					return
				default:
				}
			}
		})
	}
	ports := [][]string{nil, {"--link-port", freePort(t), "--gossip-port", freePort(t)}}
	for life := range 20 {
		version := fmt.Sprint("life-", life)
		worker := r.startWorker("a", append([]string{"--engine-url", e.url}, ports[life/2%2]...)...)
		worker.awaitLog("engine is ready")
		r.post(chatPath, chat(version, `"max_tokens":2`)).ok(t)
		expect(t, "workers", get(t, r.admin+"/workers").get("workers.#").Int(), 1)
		if life < 19 {
			worker.kill()
		}
	}
	close(stop)
	clients.Wait()
}

func TestLosingSeveralWorkersAtOnceCondemnsNoRequest(t *testing.T) {
	t.Parallel()
	r := startRouter(t, "--policy", "round_robin", "--max-attempts", "3")
	e := startEngine(t, sim.Config{Instant: true, DataParallelSize: 4})
	machine := r.startWorker("box", "--engine-url", e.url)
	for rank := range 4 {
		r.awaitState(fmt.Sprint("box-rank", rank), "ready")
	}
	e.inject(`{"hold":true}`)
	done := make(chan reply)
	go func() { done <- r.post(completionPath, `{"prompt":["a","b","c","d","e","f","g","h"]}`) }()
	e.awaitStat("running", 8)
	machine.kill()
	r.addEngine("spare", sim.Config{Instant: true})
	expect(t, "choices", (<-done).ok(t).get("choices.#").Int(), 8)
}

func TestASplitRequestMovesToNewWeightsIfItsOwnLeave(t *testing.T) {
	t.Parallel()
	r := startRouter(t)
	old := r.addEngine("old", sim.Config{Instant: true}, "--weights-version", "1", "--drain-timeout", "0s")
	old.inject(`{"hold":true}`)
	done := make(chan reply)
	go func() { done <- r.post(chatPath, chat("hi", `"n":2`)) }()
	old.awaitStat("running", 2)
	r.addEngine("new", sim.Config{Instant: true}, "--weights-version", "2")
	old.worker.stop()
	expect(t, "routing", (<-done).ok(t).get("metrics.routing.[workers,weights_version]").Raw, `[["new"],"2"]`)
}

func TestAFailureInsideA200IsNotServed(t *testing.T) {
	t.Parallel()
	r := startRouter(t)
	e := r.addEngineWith("a", routes{responsesPath: func(gjson.Result) http.HandlerFunc {
		return typedEvents(`{"type":"response.failed","response":{"status":"failed"}}`)
	}})
	expect(t, "a failed response", r.post(responsesPath, `{"input":"hi","stream":true}`).status, 502)
	for handler, status := range map[*http.HandlerFunc]int{
		new(answer(200, "application/json", `{"error":{"message":"no"}}`)): 500,
		new(answer(200, "application/json", `{"choices":[]}`)):             502,
		new(answer(401, "application/json", `{}`)):                         502,
	} {
		e.override(chatPath, *handler)
		expect(t, "status", r.post(chatPath, chat("hi", `"n":2`)).status, status)
	}
}

func TestAStreamThatCannotContinueDoesNotWaitForTheDeadEngine(t *testing.T) {
	t.Parallel()
	r := startRouter(t, "--no-worker-timeout", "1h")
	doomed := r.addEngine("doomed", sim.Config{Instant: true})
	doomed.inject(`{"hold_after_tokens":30}`)
	s := openStream(t, r.api+completionPath, completion("hi", withUsage, `"temperature":1,"presence_penalty":1,"max_tokens":60,"ignore_eos":true`))
	for range 20 { // too many words for the survivor to say again by chance
		s.until("data:")
	}
	r.addEngine("survivor", sim.Config{Instant: true, DisablePlugin: true})
	doomed.crash()
	expect(t, "the error names the field", strings.Contains(s.rest().get("error.message").Str, "presence_penalty"), true)
}

func TestFrozenWorkersCondemnNoRequest(t *testing.T) {
	t.Parallel()
	r := startRouter(t, "--max-attempts", "2")
	e := startEngine(t, sim.Config{Instant: true})
	e.inject(`{"hold":true}`)
	done := make(chan reply)
	go func() { done <- r.post(chatPath, chat("hi")) }()
	for i := range int64(2) {
		worker := r.attach(fmt.Sprint("w", i), e.url)
		e.awaitStat("running", i+1)
		worker.signal(syscall.SIGSTOP)
	}
	expect(t, "status", (<-done).status, http.StatusBadGateway)
}

// A waiter behind the first was never seen to have found the fleet full. So when the
// workers went away for a moment, all its time in the queue counted as time without them.
func TestTimeInAFullQueueIsNotTimeWithoutWorkers(t *testing.T) {
	t.Parallel()
	const noWorkerTimeout = 4 * time.Second
	r := startRouter(t, "--max-concurrent-requests", "1", "--no-worker-timeout", noWorkerTimeout.String())
	e := r.addEngine("a", sim.Config{Instant: true})
	e.inject(`{"hold":true}`)
	done := make(chan reply, 3)
	for range cap(done) {
		go func() { done <- r.post(chatPath, chat("hi")) }()
	}
	await(t, func() error { return differs("waiting", r.scrape().sum("flotilla_requests_waiting"), 2) })
	queued := time.Now()
	await(t, func() error { return differs("queued for long", time.Since(queued) > noWorkerTimeout, true) })
	for _, order := range []string{"cordon", "uncordon"} {
		expect(t, order, post(t, r.admin+"/workers/a/"+order, "").status, 204)
	}
	e.inject(`{}`)
	for range cap(done) {
		(<-done).ok(t)
	}
}
