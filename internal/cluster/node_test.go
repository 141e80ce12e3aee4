package cluster

import (
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/hashicorp/memberlist"
)

func TestRouterAndWorkersSeeEachOther(t *testing.T) {
	t.Parallel()
	routerCfg := routerConfig(t, "router")
	router := start(t, routerCfg)
	aCfg := workerConfig(t, "a", router.Addr())
	a := start(t, aCfg)
	b := start(t, workerConfig(t, "b", fmt.Sprintf("localhost:%d", router.port())))

	router.awaitMembers(t, "a", "b")
	a.awaitMembers(t, "b", "router")
	b.awaitMembers(t, "a", "router")

	if got, want := router.Members()[0], (Member{"a", RoleWorker, aCfg.StartID, "127.0.0.1:5555", [32]byte{}}); got != want {
		t.Errorf("the router sees %+v, want %+v", got, want)
	}
	if got, want := a.Members()[1], (Member{"router", RoleRouter, routerCfg.StartID, "", [32]byte{}}); got != want {
		t.Errorf("the worker sees %+v, want %+v", got, want)
	}
}

func TestWorkerStartedFirstWarnsOnceAndFindsItsRouter(t *testing.T) {
	t.Parallel()
	addr := freeAddr(t)
	worker := start(t, workerConfig(t, "worker", addr.String()))
	await(t, "three failed joins", func() bool { return worker.count(t, "flotilla_cluster_joins_total", "failed") >= 3 })
	if log := worker.logs.String(); strings.Count(log, "\n") != 1 || !strings.Contains(log, "--join") {
		t.Errorf("want one line that names --join, got:\n%s", log)
	}

	cfg := routerConfig(t, "router")
	cfg.Port = int(addr.Port())
	start(t, cfg).awaitMembers(t, "worker")
}

func TestRestartedRouterWithoutSeedsGetsItsWorkersBack(t *testing.T) {
	t.Parallel()
	seed := start(t, routerConfig(t, "seed"))
	oldCfg := routerConfig(t, "old", seed.Addr())
	old := start(t, oldCfg)
	old.awaitMembers(t, "seed")

	var askedAboutOld, oldIsDown atomic.Bool
	cfg := workerConfig(t, "worker", seed.Addr())
	cfg.Linked = func(startID string) bool {
		if startID != oldCfg.StartID {
			return true
		}
		askedAboutOld.Store(true)
		return !oldIsDown.Load()
	}
	worker := start(t, cfg)
	await(t, "the worker to know the router", askedAboutOld.Load)

	// With the seed gone too, only the worker's memory leads to the router.
	seed.kill()
	old.kill()
	oldIsDown.Store(true)
	worker.awaitMembers(t)

	newCfg := routerConfig(t, "new")
	newCfg.Port = old.port()
	start(t, newCfg).awaitMembers(t, "worker")
}

func TestRestartedWorkerIsSeenUnderTheSameName(t *testing.T) {
	t.Parallel()
	router := start(t, routerConfig(t, "router"))
	old := start(t, workerConfig(t, "worker", router.Addr()))
	router.awaitMembers(t, "worker")
	old.kill()

	cfg := workerConfig(t, "worker", router.Addr())
	start(t, cfg)
	await(t, "the new start alone", func() bool {
		members := router.Members()
		return len(members) == 1 && members[0].StartID == cfg.StartID
	})
}

func TestClosedNodeLeaves(t *testing.T) {
	t.Parallel()
	router := start(t, routerConfig(t, "router"))
	worker := start(t, workerConfig(t, "worker", router.Addr()))
	router.awaitMembers(t, "worker")
	for range 2 {
		if err := worker.Close(); err != nil {
			t.Fatal(err)
		}
	}
	router.awaitMembers(t)
}

func TestSilentSeedDelaysNoOtherAndIsHungUpOn(t *testing.T) {
	t.Parallel()
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = silent.Close() }()
	router := start(t, routerConfig(t, "router"))
	worker := start(t, workerConfig(t, "worker", silent.Addr().String(), router.Addr()))
	conn, err := silent.Accept()
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = conn.Close() }()

	router.awaitMembers(t, "worker")
	if err := worker.Close(); err != nil {
		t.Fatal(err)
	}
	if _, err := io.Copy(io.Discard, conn); err != nil {
		t.Errorf("the connection did not end cleanly: %v", err)
	}
}

func TestOtherClusterNameIsKeptOutWithAHint(t *testing.T) {
	t.Parallel()
	router := start(t, routerConfig(t, "router"))
	cfg := workerConfig(t, "worker", router.Addr())
	cfg.ClusterName = "another"
	worker := start(t, cfg)

	await(t, "the hint", func() bool { return strings.Contains(worker.logs.String(), "--cluster-name") })
	if members := slices.Concat(router.Members(), worker.Members()); len(members) > 0 {
		t.Errorf("the clusters met: %+v", members)
	}
}

func TestASeedThatIsAnHTTPPortGetsItsOwnHint(t *testing.T) {
	t.Parallel()
	for name, reply := range map[string]string{"silent": "", "refusing": "HTTP/1.1 400 Bad Request\r\n\r\n"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server, err := net.Listen("tcp", "127.0.0.1:0")
			if err != nil {
				t.Fatal(err)
			}
			defer func() { _ = server.Close() }()
			cfg := workerConfig(t, "worker", server.Addr().String())
			cfg.Security = secured(t, oldSecret)
			worker := start(t, cfg)
			conn, err := server.Accept()
			if err != nil {
				t.Fatal(err)
			}
			defer func() { _ = conn.Close() }()
			_, _ = io.WriteString(conn, reply)
			await(t, "the hint", func() bool { return strings.Contains(worker.logs.String(), "--admin-port") })
		})
	}
}

func TestUnreadableRecordIsCountedAndSkipped(t *testing.T) {
	t.Parallel()
	router := start(t, routerConfig(t, "router"))
	conf := memberlist.DefaultLocalConfig()
	conf.Name, conf.Label, conf.BindAddr, conf.BindPort = "stranger", t.Name(), "127.0.0.1", 0
	conf.Delegate, conf.LogOutput = metaDelegate("not a record"), io.Discard
	stranger, err := memberlist.Create(conf)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = stranger.Shutdown() }()
	if _, err := stranger.Join([]string{router.Addr()}); err != nil {
		t.Fatal(err)
	}

	await(t, "the count", func() bool { return router.count(t, "flotilla_cluster_bad_records_total") > 0 })
	start(t, workerConfig(t, "worker", router.Addr()))
	router.awaitMembers(t, "worker")
}

func TestJoinNamesTheFlagToChange(t *testing.T) {
	t.Parallel()
	taken := start(t, routerConfig(t, "router")).port()
	for flag, spoil := range map[string]func(*Config){
		"--gossip-port":  func(c *Config) { c.Port = taken },
		"--join":         func(c *Config) { c.Seeds = []string{"http://127.0.0.1:30000"} },
		"--name":         func(c *Config) { c.Name = strings.Repeat("n", 500) },
		"--cluster-name": func(c *Config) { c.ClusterName = strings.Repeat("n", 256) },
		"--cluster-host": func(c *Config) { c.Address = Address{} },
	} {
		cfg := workerConfig(t, "worker")
		spoil(&cfg)
		_, err := Join(cfg)
		wantError(t, err, flag)
	}
}
