package e2e

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"flotilla/worker/sim"
)

// shortLease is a connector whose lease a test can outlast.
const shortLease = `{"kv_connector":"NixlConnector","kv_role":"kv_both","kv_connector_extra_config":{"kv_lease_duration":2}}`

// mortalEngine is a simulator in a process of its own.
type mortalEngine struct {
	*engine
	process *process
}

func (e *mortalEngine) start() {
	port := e.url[strings.LastIndexByte(e.url, ':')+1:]
	e.process = start(e.t, "sim", "--port", port, "--instant", "--kv-transfer-config", shortLease)
}

func startMortalPair(t *testing.T) (f *simPair, p, d *mortalEngine) {
	p, d = &mortalEngine{engine: &engine{t: t, url: "http://127.0.0.1:" + freePort(t)}}, &mortalEngine{engine: &engine{t: t, url: "http://127.0.0.1:" + freePort(t)}}
	p.start()
	d.start()
	f = &simPair{router: startRouter(t, splitAll), p: p.engine, d: d.engine, single: startEngine(t, sim.Config{Instant: true})}
	f.attachBoth()
	return f, p, d
}

// underway is requests whose answers are still to be judged.
type underway struct {
	*simPair
	bodies  []string
	replies []<-chan reply
}

// send starts a streamed and a whole request, and waits until the engine's stat has counted both. On a
// machine so slow that the lease ends first, a request runs without its transfer and is waited for no longer.
func (u *underway) send(topic string, on *engine, stat string) {
	u.t.Helper()
	before, running := on.stat(stat), u.d.stat("running")
	for _, stream := range []string{`"stream":false`, withUsage} {
		body := greedyOn(topic+stream, stream)
		u.bodies, u.replies = append(u.bodies, body), append(u.replies, later(func() reply { return u.post(chatPath, body) }))
	}
	await(u.t, func() error {
		return differs("requests "+topic, on.stat(stat) >= before+2 || u.d.stat("running") >= running+2 || len(u.replies[len(u.replies)-1]) > 0, true)
	})
}

func (u *underway) expectAnswers() {
	u.t.Helper()
	for i, body := range u.bodies {
		u.expectSingle(<-u.replies[i], chatPath, body)
	}
}

// judge requires the right answers, and the same once more from the decode worker, whose cache may be poisoned.
func (u *underway) judge() {
	u.t.Helper()
	u.expectAnswers()
	u.awaitOnlyReady(2)
	u.awaitRoute("mended", fromPToD)
	for _, body := range u.bodies {
		u.expectSingle(u.post(chatPath, body), chatPath, body)
	}
	u.awaitIdle()
}

// holdAtEachMoment leaves requests standing after, during and before their transfers.
func (f *simPair) holdAtEachMoment() *underway {
	u := &underway{simPair: f}
	f.d.inject(`{"hold_after_tokens":3}`)
	u.send("after", f.d, "running")
	await(f.t, func() error { return differs("prefills that are not settled", f.worker("p").Get("in_flight").Int(), 0) })
	f.d.awaitStat("running", 2)
	f.d.inject(`{"hold_after_tokens":3,"hold_transfer":"read","drop_renewals":true}`)
	u.send("during", f.d, "receiving")
	f.p.inject(`{"hold_transfer":"ticket"}`)
	u.send("before", f.p, "leases")
	f.t.Log("of two each, running and receiving:", get(f.t, f.d.url+"/sim/stats").get("[running,receiving]").Raw)
	return u
}

func TestKillingEitherSideOfATransferAltersNothing(t *testing.T) {
	t.Parallel()
	for _, role := range []string{"prefill", "decode"} {
		for _, part := range []string{"engine", "worker"} {
			t.Run(role+" "+part, func(t *testing.T) {
				t.Parallel()
				f, victim, other := startMortalPair(t)
				if role == "decode" {
					victim, other = other, victim
				}
				u := f.holdAtEachMoment()
				if part == "engine" {
					victim.process.kill()
					other.inject(`{}`)
					f.awaitState(role[:1], "unhealthy")
					victim.start()
				} else {
					victim.worker.kill()
					other.inject(`{}`)
					victim.inject(`{}`)
					victim.worker = f.startWorker(role[:1], "--engine-url", victim.url, "--role", role)
				}
				u.judge()
			})
		}
	}
}

func TestFreezingEitherSideOfATransferAltersNothing(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"prefill engine", "prefill worker", "decode engine", "decode worker"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f, p, d := startMortalPair(t)
			victim := map[string]*process{"prefill engine": p.process, "prefill worker": p.worker, "decode engine": d.process, "decode worker": d.worker}[name]
			u := f.holdAtEachMoment()
			victim.freeze()
			// The freeze outlasts the leases, and whatever can then go on does so with stale tickets.
			if victim == p.process {
				d.awaitStat("receiving", 0)
			} else {
				p.inject(`{}`)
				p.awaitStat("leases", 0)
			}
			if victim != d.process {
				d.inject(`{}`)
			}
			if victim == d.worker {
				d.awaitStat("receiving", 0)
				t.Log("transfers that came too late:", d.stat("wrong_transfers"))
			}
			victim.signal(syscall.SIGCONT)
			p.inject(`{}`)
			d.inject(`{}`)
			u.judge()
		})
	}
}

func TestATransferThatIsLateOrFailsIsComputedAgain(t *testing.T) {
	t.Parallel()
	f, p, d := startMortalPair(t)
	for _, fault := range []string{`{"hold_transfer":"queue","drop_renewals":true}`, `{"hold_transfer":"queue"}`} {
		u, doubted := &underway{simPair: f}, f.transfers("doubted")
		d.inject(fault)
		u.send(fault, d.engine, "queued_tickets")
		p.awaitStat("leases", 0)
		d.inject(`{}`)
		u.judge()
		expect(t, "transfers are doubted under "+fault, f.transfers("doubted") >= doubted+2, true)
	}
	for fault, c := range map[string]struct {
		on      *mortalEngine
		outcome string
	}{`{"fail_transfers":true}`: {d, "failed"}, `{"status":500,"count":1}`: {p, "no_ticket"}} {
		for _, stream := range []string{`"stream":false`, withUsage} {
			f.awaitRoute("mended", fromPToD)
			c.on.inject(fault)
			expect(t, "the route under "+fault, f.ask(fault+stream, stream), fmt.Sprintf(`[["p"],[%q],["d"]]`, c.outcome))
			c.on.inject(`{}`)
		}
	}
}
