package e2e

import (
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"flotilla/internal/cluster"
	"flotilla/internal/protocol/link"
	"flotilla/worker/sim"
)

const (
	oldSecret = "old-3f1c9a7e5b2d4c68a0e1"
	newSecret = "new-8d2b6f0a4c1e9735b7d2"
	rereadLog = "read the cluster secrets again"
)

// awaitOneLine waits for a line with this text, and requires that it is the only one.
func (p *process) awaitOneLine(text string) {
	p.t.Helper()
	await(p.t, func() error { return differs("a line with "+text, strings.Contains(p.log(), text), true) })
	expect(p.t, "lines with "+text, strings.Count(p.log(), text), 1)
}

// mountedSecret is a file that changes as Kubernetes changes one: by swapping a symbolic link above it.
type mountedSecret struct {
	t   *testing.T
	dir string
}

func mountSecret(t *testing.T, secrets ...string) mountedSecret {
	m := mountedSecret{t, t.TempDir()}
	m.set(secrets...)
	m.must(os.Symlink("..data/secret", m.path()))
	return m
}

func (m mountedSecret) path() string    { return filepath.Join(m.dir, "secret") }
func (m mountedSecret) flags() []string { return []string{"--cluster-secret-file", m.path()} }

func (m mountedSecret) set(secrets ...string) {
	version, err := os.MkdirTemp(m.dir, "..version")
	m.must(err)
	m.must(os.WriteFile(filepath.Join(version, "secret"), []byte(strings.Join(secrets, "\n")+"\n"), 0o600))
	m.must(os.Symlink(version, filepath.Join(m.dir, "..next")))
	m.must(os.Rename(filepath.Join(m.dir, "..next"), filepath.Join(m.dir, "..data")))
}

func (m mountedSecret) must(err error) {
	m.t.Helper()
	if err != nil {
		m.t.Fatal(err)
	}
}

// rotate changes the file and waits until its readers have taken it.
func (m mountedSecret) rotate(readers []*process, secrets ...string) {
	m.t.Helper()
	before := len(readers[0].logLines(rereadLog))
	m.set(secrets...)
	for _, p := range readers {
		await(m.t, func() error { return differs("readings", len(p.logLines(rereadLog)), before+1) })
	}
}

func TestTheSecretComesFromAnySourceAndGoesNowhere(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	config, environment := filepath.Join(dir, "router.yaml"), filepath.Join(dir, "environment")
	if err := os.WriteFile(config, []byte("cluster_secret: ["+oldSecret+", "+newSecret+"]\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	r := startRouter(t, "--config", config, "--log-level", "debug")
	launching := startProgram(t, "env", "FLOTILLA_CLUSTER_SECRET="+newSecret+","+oldSecret, binary, "worker", "--log-level", "debug",
		"--join", r.gossip, "--cluster-name", r.cluster, "--name", "a", "--",
		"sh", "-c", `env > "$0" && exec "$1" sim --instant --port {port}`, environment, binary)
	r.awaitState("a", "ready")
	r.post(chatPath, chat("hi")).ok(t)

	given, err := os.ReadFile(environment)
	expect(t, "the engine's environment was recorded", err == nil && strings.Contains(string(given), "PORT="), true)
	launching.stop()
	for what, text := range map[string]string{"the engine's environment": string(given), "the router's log": r.log(), "the worker's log": launching.log()} {
		expect(t, "a secret in "+what, strings.Contains(text, oldSecret) || strings.Contains(text, newSecret), false)
	}
}

func TestARefusedStartSaysWhatToDoInOneLine(t *testing.T) {
	t.Parallel()
	if runtime.GOOS != "linux" {
		t.Skip("elsewhere a port that is taken on loopback is still free on the wildcard")
	}
	// The port is taken, so a process that gets past the guard still opens nothing.
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = taken.Close() }()
	_, port, _ := net.SplitHostPort(taken.Addr().String())
	exposed := []string{"--cluster-host", "0.0.0.0", "--advertise-host", "127.0.0.1", "--gossip-port", port}
	for command, flags := range map[string][]string{
		"router": {"--port", "0", "--admin-port", "0"},
		"worker": {"--join", taken.Addr().String(), "--engine-url", taken.Addr().String(), "--link-port", port},
	} {
		for _, c := range []struct {
			want  string
			flags []string
		}{
			{"--insecure", nil},
			{"in use", []string{"--insecure"}},
			{"in use", []string{"--cluster-secret", oldSecret}},
			{"openssl rand", []string{"--cluster-secret", "hunter2"}},
			{"--cluster-secret-file: open", []string{"--cluster-secret-file", filepath.Join(t.TempDir(), "missing")}},
			{"not both", []string{"--cluster-secret", oldSecret, "--cluster-secret-file", os.DevNull}},
		} {
			p := start(t, command, slices.Concat(flags, exposed, c.flags)...)
			if p.awaitExit() == 0 || strings.Count(p.log(), `"ERROR"`) != 1 || !strings.Contains(p.log(), c.want) || strings.Contains(p.log(), "hunter2") {
				t.Errorf("%s %s: want one error with %q, got %s", command, c.flags, c.want, p.log())
			}
		}
	}
}

func TestANodeWithoutTheSecretGetsNoPromptAndSubmitsNone(t *testing.T) {
	t.Parallel()
	r := startRouter(t, "--cluster-secret", oldSecret)
	member := r.addEngine("member", sim.Config{Instant: true}, "--cluster-secret", oldSecret)
	listening := member.worker.awaitLog("listening")
	outside := startEngine(t, sim.Config{Instant: true})

	for advice, flags := range map[string][]string{"has another cluster secret": {"--cluster-secret", newSecret}, "requires a cluster secret": {"--insecure"}} {
		worker := r.startWorker("stranger", append(flags, "--engine-url", outside.url)...)
		router := r.startPeer(append(flags, "--no-worker-timeout", "1ms")...)
		await(t, func() error {
			return differs("three joins failed", router.scrape().sum("flotilla_cluster_joins_total", `"failed"`) >= 3, true)
		})
		worker.awaitOneLine(advice)
		router.awaitOneLine(advice)
		expect(t, "the stranger's status", router.post(chatPath, chat("hi")).status, 503)
		router.awaitOnlyReady(0)
		r.awaitOnlyReady(1)
		expect(t, "the worker", r.post(chatPath, chat("hi")).ok(t).worker(), "member")
	}
	expect(t, "refusals were counted", r.scrape().sum("flotilla_cluster_dropped_messages_total") > 0, true)

	// Knowing the worker's address and public key is not enough either.
	public := publicKeyOf(t, r, "member", oldSecret)
	for secret, welcome := range map[string]bool{"": false, newSecret: false, oldSecret: true} {
		var err error
		await(t, func() error {
			var conn *link.Conn
			conn, err = link.Dial(t.Context(), netip.MustParseAddrPort(listening.Get("link").Str), link.Config{
				StartID: "direct", Window: 1 << 10, Keys: securityOf(t, secret).LinkKeys(), ListenerKey: public,
			})
			if err == nil {
				conn.Close()
			}
			return differs("the worker was too busy to answer", errors.Is(err, link.ErrSilent), false)
		})
		if (err == nil) != welcome {
			t.Errorf("dialling with the secret %q gave %v", secret, err)
		}
	}
	member.worker.awaitOneLine("turned away a router whose secret")
}

func securityOf(t *testing.T, secret string) (security cluster.Security) {
	t.Helper()
	if secret != "" {
		var err error
		if security.Secrets, err = cluster.ParseSecrets(secret); err != nil {
			t.Fatal(err)
		}
	}
	return security
}

func loopbackAddress(t *testing.T) cluster.Address {
	t.Helper()
	address, err := cluster.ResolveAddress(t.Context(), "127.0.0.1", "", nil, nil)
	if err != nil {
		t.Fatal(err)
	}
	return address
}

// joinAs puts a node of the test's own into the router's fleet.
func joinAs(t *testing.T, r *router, config cluster.Config) *cluster.Node {
	t.Helper()
	config.Address = loopbackAddress(t)
	config.ClusterName, config.Seeds, config.Logger = r.cluster, []string{r.gossip}, slog.New(slog.DiscardHandler)
	node, err := cluster.Join(config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = node.Close() })
	return node
}

func publicKeyOf(t *testing.T, r *router, worker, secret string) (key link.PublicKey) {
	t.Helper()
	node := joinAs(t, r, cluster.Config{Name: "test", Role: cluster.RoleRouter, StartID: "test", Security: securityOf(t, secret)})
	await(t, func() error {
		for _, member := range node.Members() {
			if member.Name == worker {
				key = member.LinkKey
				return nil
			}
		}
		return fmt.Errorf("gossip does not list %s", worker)
	})
	return key
}

func TestRotatingTheSecretFileLosesNothingAndShutsOutTheOldSecret(t *testing.T) {
	t.Parallel()
	file := mountSecret(t, oldSecret)
	r := startRouter(t, file.flags()...)
	a := r.addEngine("a", sim.Config{Instant: true}, file.flags()...)
	a.inject(`{"hold_after_tokens":2}`)
	held := openStream(t, r.api+chatPath, chat("hi", withUsage))
	b := r.addEngine("b", sim.Config{StepTime: 5 * time.Millisecond}, file.flags()...)
	readers := []*process{r.process, a.worker, b.worker}
	load, finish := startLoad(t, 1, 20, func(int) *stormRouter { return &stormRouter{router: r} })
	step := func(secrets ...string) {
		file.rotate(readers, secrets...)
		next := load.count() + 10
		await(t, func() error { return differs("more were sent", load.count() >= next, true) })
	}

	file.set()
	for _, p := range readers {
		p.awaitOneLine("keeping what was loaded before")
	}
	step(oldSecret, newSecret)
	step(newSecret, oldSecret)
	step(newSecret)
	r.addEngine("c", sim.Config{Instant: true}, "--cluster-secret", newSecret)
	a.inject("{}")
	expect(t, "the finish of a stream that was open throughout", held.rest().finish(), "stop")
	finish()
	t.Log(load.report())
	for _, p := range readers {
		expect(t, "a link was cut for its secret", strings.Contains(p.log(), link.ErrSecret.Error()), false)
	}
	r.startWorker("late", "--engine-url", a.url, "--cluster-secret", oldSecret).awaitOneLine("has another cluster secret")
}

func TestRemovingASecretEndsTheLinksOfThoseWhoHaveNoOther(t *testing.T) {
	t.Parallel()
	file := mountSecret(t, oldSecret, newSecret)
	r := startRouter(t, file.flags()...)
	kept := r.addEngine("kept", sim.Config{Instant: true}, file.flags()...)
	left := r.addEngine("left", sim.Config{Instant: true}, "--cluster-secret", oldSecret)
	leftRouter := r.startPeer("--cluster-secret", oldSecret)
	leftRouter.awaitOnlyReady(2)

	file.rotate([]*process{r.process, kept.worker}, newSecret)
	// A worker stays listed for as long as its link is up, whatever gossip says.
	r.awaitState("left", "")
	leftRouter.awaitState("kept", "")
	left.worker.awaitOneLine("has another cluster secret")
	expect(t, "the worker", r.post(chatPath, chat("hi")).ok(t).worker(), "kept")
}

func TestRotatingByRollingRestartsLosesNothing(t *testing.T) {
	t.Parallel()
	var (
		names   [2]string
		routers [2]*router
		workers [2]*process
		serving atomic.Pointer[stormRouter]
	)
	engines := [2]*engine{startEngine(t, sim.Config{StepTime: 5 * time.Millisecond}), startEngine(t, sim.Config{StepTime: 5 * time.Millisecond})}
	restartWorker := func(i int, secrets string) {
		if workers[i] != nil {
			workers[i].stop()
		}
		names[i] = rand.Text()
		workers[i] = routers[0].attach(names[i], engines[i].url, "--cluster-secret", secrets)
		routers[1].awaitState(names[i], "ready")
	}
	routers[0] = startRouter(t, "--cluster-secret", oldSecret)
	routers[1] = routers[0].startPeer("--cluster-secret", oldSecret)
	restartWorker(0, oldSecret)
	restartWorker(1, oldSecret)
	serving.Store(&stormRouter{router: routers[0]})
	load, finish := startLoad(t, 2, 10, func(int) *stormRouter { return serving.Load() })

	for _, secrets := range []string{oldSecret + "," + newSecret, newSecret + "," + oldSecret, newSecret} {
		for i := range routers {
			// The load moves to one router before the other stops, as a load balancer would move it.
			serving.Store(&stormRouter{router: routers[1-i]})
			load.awaitFirst(load.count() + 1)
			routers[i].stop()
			routers[i] = routers[1-i].startPeer("--cluster-secret", secrets)
			for _, worker := range names {
				routers[i].awaitState(worker, "ready")
			}
			restartWorker(i, secrets)
		}
	}
	finish()
	t.Log(load.report())
}

func TestAWorkerCountsWhatItTurnsAway(t *testing.T) {
	t.Parallel()
	r, port := startRouter(t, "--cluster-secret", oldSecret), freePort(t)
	listening := r.addEngine("a", sim.Config{Instant: true}, "--cluster-secret", oldSecret, "--health-port", port).worker.awaitLog("listening")
	for address, counter := range map[string]string{"link": "flotilla_link_refused_peers_total", "gossip": "flotilla_cluster_dropped_messages_total"} {
		await(t, func() error {
			_, _ = call(t.Context(), http.MethodGet, "http://"+listening.Get(address).Str, "") // the wrong protocol
			return differs(counter+" has counted", scrape(t, "http://127.0.0.1:"+port).sum(counter) > 0, true)
		})
	}
}
