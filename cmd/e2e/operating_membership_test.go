package e2e

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"net/netip"
	"strings"
	"syscall"
	"testing"

	"flotilla/internal/cluster"
	"flotilla/internal/protocol"
	"flotilla/internal/protocol/link"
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
	r.awaitLog("worker is unhealthy")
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
		"--port":               start(t, "router", "--port", taken),
		"--admin-port":         start(t, "router", "--port", "0", "--admin-port", taken),
		"--gossip-port":        start(t, "router", "--port", "0", "--admin-port", "0", "--gossip-port", taken),
		"change --gossip-port": r.startWorker("b", "--engine-url", r.api, "--gossip-port", taken),
		"--link-port":          r.startWorker("a", "--engine-url", r.api, "--link-port", taken),
	} {
		if p.awaitExit() == 0 || strings.Count(p.log(), flag) != 1 {
			t.Errorf("with %s in use: %s", flag, p.log())
		}
	}
}

// fakeWorker announces a worker whose link port is served by the test. It has no secret.
func fakeWorker(t *testing.T, r *router, serve func(net.Conn)) {
	t.Helper()
	port, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = port.Close() })
	go func() {
		for conn, err := port.Accept(); err == nil; conn, err = port.Accept() {
			go func() {
				defer func() { _ = conn.Close() }()
				serve(conn)
			}()
		}
	}()
	joinAs(t, r, cluster.Config{Name: "fake", Role: cluster.RoleWorker, StartID: "fake", LinkPort: port.Addr().(*net.TCPAddr).Port})
}

func TestAnAddressThatTakesNoLinkNamesItsFlagsOnce(t *testing.T) {
	t.Parallel()
	r := startRouter(t, "--insecure")
	dialled := make(chan struct{}, 100)
	fakeWorker(t, r, func(net.Conn) { dialled <- struct{}{} })
	await(t, func() error { return differs("dialled three times", len(dialled) >= 3, true) })
	r.awaitOneLine("--advertise-host")
	expect(t, "the reason is listed", strings.Contains(r.worker("fake").Get("reason").Str, "--link-port"), true)
}

func TestAWrongAdvertisedAddressNamesItsFlag(t *testing.T) {
	t.Parallel()
	// No other test uses these two hosts, so the ports stay closed on one and free on the other.
	flags := []string{"--cluster-host", "127.255.0.1", "--advertise-host", "127.255.0.2"}
	var ports []net.Listener
	for _, flag := range []string{"--gossip-port", "--link-port"} {
		port, err := net.Listen("tcp", "127.255.0.2:0")
		if err != nil {
			t.Skipf("this machine has only one loopback address: %v", err)
		}
		ports, flags = append(ports, port), append(flags, flag, fmt.Sprint(port.Addr().(*net.TCPAddr).Port))
	}
	for _, port := range ports {
		_ = port.Close()
	}
	r := startRouter(t)
	r.startWorker("a", append(flags, "--engine-url", startEngine(t, sim.Config{Instant: true}).url)...)
	r.awaitOneLine("--advertise-host")
}

// alteredWorker announces a worker whose hello has a text replaced by another as long.
func alteredWorker(t *testing.T, r *router, text, replacement string) {
	t.Helper()
	listener, err := link.Listen(netip.MustParseAddrPort("127.0.0.1:0"), link.Config{StartID: "fake", Window: 1 << 10}, func(context.Context, *link.Stream) {})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(listener.Close)
	fakeWorker(t, r, func(router net.Conn) {
		worker, err := net.Dial("tcp", listener.Addr().String())
		if err != nil {
			return
		}
		go func() {
			_, _ = io.Copy(worker, router)
			_ = worker.Close()
		}()
		// The hello is small and written at once, so it comes in one read.
		buffer := make([]byte, 64<<10)
		for n, err := worker.Read(buffer); err == nil; n, err = worker.Read(buffer) {
			_, _ = router.Write(bytes.Replace(buffer[:n], []byte(text), []byte(replacement), 1))
		}
	})
}

func TestAnotherProtocolVersionSaysWhatToUpgrade(t *testing.T) {
	t.Parallel()
	r := startRouter(t, "--insecure")
	alteredWorker(t, r, fmt.Sprint(`{"version":`, protocol.Version), `{"version":1`)
	r.awaitOneLine("upgrade the older one")
}

func TestAMalformedFrameIsCountedAndHarmsNoOtherLink(t *testing.T) {
	t.Parallel()
	r := startRouter(t, "--insecure")
	r.addEngine("a", sim.Config{Instant: true}, "--insecure")
	alteredWorker(t, r, `{"version"`, `}"version"`)
	await(t, func() error {
		return differs("counted", r.scrape().sum("flotilla_link_malformed_messages_total") > 0, true)
	})
	expect(t, "the worker", r.post(chatPath, chat("hi")).ok(t).worker(), "a")
}
