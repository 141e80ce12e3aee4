package e2e

import (
	"net"
	"strings"
	"syscall"
	"testing"

	"flotilla/worker/sim"
)

func TestProcessesStartInAnyOrder(t *testing.T) {
	t.Parallel()
	gossipPort, enginePort := freePort(t), freePort(t)
	worker := start(t, "worker", "--join", "127.0.0.1:"+gossipPort, "--cluster-name", t.Name(), "--name", "a", "--engine-url", "127.0.0.1:"+enginePort+"/v1")
	worker.awaitLog("waiting for the engine")

	r := startRouterOf(t, t.Name(), "--gossip-port", gossipPort)
	r.awaitState("a", "starting")
	for path, status := range map[string]int{"/liveness": 200, "/readiness": 503, "/health": 503, "/v1/models": 200} {
		expect(t, path, get(t, r.api+path).status, status)
	}

	engine := start(t, "sim", "--port", enginePort, "--model", "first", "--instant")
	r.awaitState("a", "ready")
	expect(t, "entry", r.worker("a").Get("[models,max_model_len,in_flight]").Raw, `[["first"],4096,0]`)
	expect(t, "/health", get(t, r.api+"/health").status, 200)
	r.post(chatPath, chat("hi")).ok(t)

	engine.kill()
	r.awaitState("a", "unhealthy")
	start(t, "sim", "--port", enginePort, "--model", "second", "--max-model-len", "1000", "--instant")
	r.awaitState("a", "ready")
	expect(t, "entry after the engine's restart", r.worker("a").Get("[models,max_model_len]").Raw, `[["second"],1000]`)

	r.kill()
	r = startRouterOf(t, t.Name(), "--gossip-port", gossipPort)
	r.awaitState("a", "ready")
	r.post(chatPath, chat("hi")).ok(t)
}

func TestARestartedWorkerIsListedOnce(t *testing.T) {
	t.Parallel()
	r := startRouter(t)
	e := r.addEngine("a", sim.Config{Instant: true})
	e.worker.kill()
	r.awaitState("a", "unhealthy")
	worker := r.attach("a", e.url)
	expect(t, "workers", get(t, r.admin+"/workers").get("workers.#").Int(), 1)
	r.post(chatPath, chat("hi")).ok(t)

	worker.signal(syscall.SIGSTOP)
	await(t, func() error { return differs("ready while frozen", r.worker("a").Get("state").Str == "ready", false) })
	worker.signal(syscall.SIGCONT)
	r.awaitState("a", "ready")
}

func TestSIGTERMLetsRunningStreamsFinish(t *testing.T) {
	t.Parallel()
	r := startRouter(t)
	e := r.addEngine("a", sim.Config{Instant: true})
	e.inject(`{"hold_after_tokens":2}`)
	s := openStream(t, r.api+chatPath, chat("hi", withUsage))

	e.worker.signal(syscall.SIGTERM)
	r.awaitState("a", "draining")
	r.addEngine("b", sim.Config{Instant: true})
	expect(t, "the worker for new work", r.post(chatPath, chat("hi")).worker(), "b")
	r.signal(syscall.SIGTERM)
	r.awaitLog("draining")

	e.inject("{}")
	got := s.rest()
	expect(t, "finish", got.finish(), "stop")
	expect(t, "ends with [DONE]", strings.HasSuffix(got.body, "data: [DONE]\n\n"), true)
	expect(t, "the worker's exit code", e.worker.awaitExit(), 0)
	expect(t, "the router's exit code", r.awaitExit(), 0)
}

func TestAPortInUseNamesItsFlag(t *testing.T) {
	t.Parallel()
	r := startRouter(t)
	_, taken, _ := net.SplitHostPort(r.gossip)
	for flag, p := range map[string]*process{
		"--port":        start(t, "router", "--port", taken),
		"--admin-port":  start(t, "router", "--port", "0", "--admin-port", taken),
		"--gossip-port": start(t, "router", "--port", "0", "--admin-port", "0", "--gossip-port", taken),
		"--link-port":   r.startWorker("a", "--engine-url", r.api, "--link-port", taken),
	} {
		if p.awaitExit() == 0 || !strings.Contains(p.log(), flag) {
			t.Errorf("with %s in use: %s", flag, p.log())
		}
	}
}
