package e2e

import (
	"fmt"
	"testing"

	"flotilla/worker/sim"
)

// splitAll makes a router split every request that has a pair, so that no test depends on its costs.
const splitAll = "--pd-disaggregation"

// withConnector returns an instant simulator that can transfer. It fails a request whose transfer fails, as vLLM does by default.
func withConnector(config sim.Config) sim.Config {
	config.Instant, config.KVTransfer = true, &sim.KVTransfer{}
	return config
}

// simPair is a fleet of the prefill worker p and the decode worker d, with an engine outside it to compare with.
type simPair struct {
	*router
	p, d, single *engine
}

func startSimPair(t *testing.T, config sim.Config, routerFlags ...string) *simPair {
	t.Helper()
	r := startRouter(t, append(routerFlags, splitAll)...)
	f := &simPair{router: r, p: startEngine(t, withConnector(config)), d: startEngine(t, withConnector(config))}
	config.Instant = true
	f.single = startEngine(t, config)
	f.attachBoth()
	return f
}

func (f *simPair) attachBoth(flags ...string) {
	f.t.Helper()
	f.p.worker = f.startWorker("p", append(flags, "--engine-url", f.p.url, "--role", "prefill")...)
	f.d.worker = f.startWorker("d", append(flags, "--engine-url", f.d.url, "--role", "decode")...)
	f.awaitOnlyReady(2)
	f.awaitInStatus("warnings", "[]")
}

// longPrompt has several blocks of cache, none of which a prompt on another topic shares.
func longPrompt(topic string) string { return topic + words(100) }

// greedyOn returns a chat of twenty tokens on a topic.
func greedyOn(topic string, fields ...string) string {
	return chat(longPrompt(topic), append(fields, twentyTokens)...)
}

// expectSingle requires what the single engine answers to the body.
func (f *simPair) expectSingle(got reply, path, body string) {
	f.t.Helper()
	want := post(f.t, f.single.url+path, body).ok(f.t)
	if got.ok(f.t); path == completionPath {
		expect(f.t, "the answer to "+body[:30], outline(got, 4), outline(want, 4))
	} else {
		expect(f.t, "the answer to "+body[:60], got.account(path), want.account(path))
	}
}

// ask requires the right answer to a chat on the topic, and returns its route.
func (f *simPair) ask(topic string, fields ...string) string {
	f.t.Helper()
	body := greedyOn(topic, fields...)
	got := f.post(chatPath, body)
	f.expectSingle(got, chatPath, body)
	return routeOf(got)
}

// awaitRoute asks until a chat goes this way. Every answer on the way must be right.
func (f *simPair) awaitRoute(topic, want string) {
	f.t.Helper()
	await(f.t, func() error { return differs("the route", f.ask(topic), want) })
}

// The values of routeOf.
const (
	fromPToD = `[["p"],["done"],["d"]]`
	wholeOnD = `[null,null,["d"]]`
)

func routeOf(got reply) string {
	return got.get("metrics.routing.[prefill_workers,transfer_outcomes,workers]").Raw
}

func (r *router) transfers(outcome string) float64 {
	return r.scrape().sum("flotilla_transfers_total", fmt.Sprintf("outcome=%q", outcome))
}

// promptTokensFrom reads the engine's own count of a source of its prompts' caches.
func (e *engine) promptTokensFrom(source string) float64 {
	return scrape(e.t, e.url).sum("vllm:prompt_tokens_by_source_total", fmt.Sprintf("source=%q", source))
}

func (e *engine) awaitFree() {
	e.t.Helper()
	await(e.t, func() error {
		return differs("running, waiting and leases", get(e.t, e.url+"/sim/stats").get("[running,waiting,leases]").Raw, "[0,0,0]")
	})
}
