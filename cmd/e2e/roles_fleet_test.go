package e2e

import (
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	"flotilla/worker/sim"
)

func TestOnlyEqualWorkersPairAndDecodersServeAlone(t *testing.T) {
	t.Parallel()
	f := &simPair{router: startRouter(t, splitAll), single: startEngine(t, sim.Config{Instant: true})}
	f.d = f.addEngine("d", withConnector(sim.Config{}), "--role", "decode")
	f.awaitPrinted("No partner for d: no other ready worker of flotilla-sim can prefill.")
	expect(t, "the route without prefill workers", f.ask("alone"), wholeOnD)

	newer := startEngine(t, withConnector(sim.Config{}))
	newer.override("/version", answer(200, "application/json", `{"version":"0.33.0"}`))
	for name, c := range map[string]struct {
		engine *engine
		cause  string
	}{
		"newer":     {newer, "0.33.0"},
		"retrained": {startEngine(t, withConnector(sim.Config{Weights: "other"})), "flotilla-sim differs on d in its weights"},
	} {
		worker := f.attach(name, c.engine.url, "--role", "prefill")
		f.awaitPrinted("No partner for "+name, c.cause)
		tested := c.engine.stat("received") // by its own worker
		expect(t, "the route beside "+name, f.ask(name), wholeOnD)
		expect(t, "the requests to "+name, c.engine.stat("received"), tested)
		f.remove(name, worker)
	}

	f.p = f.addEngine("p", withConnector(sim.Config{MaxModelLen: 512}), "--role", "prefill")
	f.awaitRoute("paired", fromPToD)
	expect(t, "the fleet limit", f.limit(), 512)
	f.post(chatPath, chat(words(600))).refused(t, 400, "maximum context length")
	got := f.post(completionPath, completion(words(500), `"max_tokens":null,"ignore_eos":true`, withUsage)).ok(t)
	expect(t, "an answer that ends at the limit", got.get("usage.total_tokens").Raw+routeOf(got), "512"+fromPToD)

	f.remove("p", f.p.worker)
	expect(t, "the route once it has gone", f.ask("alone again"), wholeOnD)
	expect(t, "the fleet limit once it has gone", f.limit(), 4096)
	expect(t, "the empty role's series", fmt.Sprint(f.scrape().samples("flotilla_role_ready_workers", `role="prefill"`)),
		`[flotilla_role_ready_workers{model_name="flotilla-sim",role="prefill"} 0]`)
}

func TestAFleetWithoutRolesNeverTransfers(t *testing.T) {
	t.Parallel()
	f := &simPair{router: startRouter(t), single: startEngine(t, sim.Config{Instant: true})}
	engines := f.addEngines(2, withConnector(sim.Config{}))
	for i := range 4 {
		expect(t, "the route has no prefill", strings.HasPrefix(f.ask(fmt.Sprint(i)), "[null,null,"), true)
	}
	for _, e := range engines {
		expect(t, "transfers and leases", e.stat("transfers")+e.stat("leases"), 0)
	}
	for _, part := range []string{"flotilla_role_", "flotilla_worker_role", "flotilla_transfer", "flotilla_prefills"} {
		expect(t, "/metrics has "+part, strings.Contains(string(f.scrape()), part), false)
	}
	expect(t, "the status", f.inStatus("[roles,transfers,warnings]"), "[[],null,[]]")
}

func TestWorkersOfAnyRoleSplitOnlyWhenItPays(t *testing.T) {
	t.Parallel()
	f := &simPair{router: startRouter(t), single: startEngine(t, sim.Config{Instant: true})}
	// The engines are slow enough for their times to outweigh those of a busy machine.
	config := sim.Config{StepTime: 30 * time.Millisecond, PrefillRate: 6000, KVTransfer: &sim.KVTransfer{}}
	join := func(name string) *engine { return f.addEngine(name, config, "--role", "any") }
	long := func(topic int) string { return fmt.Sprint(topic, words(3800)) }
	a, b := join("a"), join("b")
	f.awaitInStatus("warnings", "[]")
	for i, topic := range []string{"short", long(1)} {
		expect(t, fmt.Sprint("an idle fleet runs request ", i, " whole"), strings.HasPrefix(f.ask(topic, withUsage), "[null,null,"), true)
	}

	for i := range 16 {
		openStream(t, f.api+chatPath, chat(fmt.Sprint("busy ", i), `"max_tokens":4000,"ignore_eos":true`, withUsage))
	}
	// Long prompts come one after another. They spare the busy workers, so an answer that stayed where they are computed would crawl.
	join("c")
	answers := map[string]*stream{}
	await(t, func() error {
		body := chat(long(2+len(answers)), `"temperature":0,"max_tokens":60,"ignore_eos":true`, withUsage)
		answers[body] = openStream(t, f.api+chatPath, body)
		answers[body].until("content")
		return differs("a long prompt beside busy decoders has been split", a.stat("transfers")+b.stat("transfers") > 0, true)
	})
	t.Log("long prompts until a split:", len(answers))
	for body, answer := range answers {
		f.expectSingle(answer.rest(), chatPath, body)
	}
}

func TestSteeringThePrefillSideAltersNothing(t *testing.T) {
	t.Parallel()
	f, _, _ := startMortalPair(t)
	// during gives an order while the decode engine holds tickets, and then lets it fetch them.
	during := func(topic string, order func()) {
		t.Helper()
		f.awaitRoute("before "+topic, fromPToD)
		f.d.inject(`{"hold_transfer":"queue"}`)
		u := &underway{simPair: f}
		u.send(topic, f.d, "queued_tickets")
		order()
		f.d.inject(`{}`)
		u.expectAnswers()
		for _, body := range u.bodies {
			got := f.post(chatPath, body)
			f.expectSingle(got, chatPath, body)
			expect(t, "the route after "+topic, routeOf(got), wholeOnD)
		}
	}
	for _, orders := range [][3]string{{"pause?mode=keep&worker=p", "paused", "resume?worker=p"}, {"sleep?worker=p", "asleep", "wake_up?worker=p"}} {
		during(orders[0], func() {
			f.steer(orders[0]).ok(t)
			f.awaitPause("p", orders[1])
		})
		f.steer(orders[2]).ok(t)
	}

	during("update", func() {
		f.updateOf("worker=p", "/new")
		f.awaitInStatus("warnings.#", "2")
	})
	f.updateOf("worker=d", "/new")
	f.single = startEngine(t, sim.Config{Instant: true, Weights: "/new"})
	f.awaitRoute("update"+withUsage, fromPToD) // a prompt that both had cached

	during("drain", func() {
		f.p.worker.signal(syscall.SIGTERM)
		await(t, func() error { return differs("p is ready", f.worker("p").Get("state").Str == "ready", false) })
	})
	expect(t, "the drained worker's exit code", f.p.worker.awaitExit(), 0)
}
