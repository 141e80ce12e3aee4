package cluster

import (
	"bytes"
	"fmt"
	"log/slog"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/goleak"
)

const patience = 30 * time.Second

func TestMain(m *testing.M) {
	code := m.Run()
	// A probe in flight outlives memberlist's shutdown by longer than goleak waits.
	leaks := goleak.Find()
	for deadline := time.Now().Add(patience); leaks != nil && time.Now().Before(deadline); {
		leaks = goleak.Find()
	}
	if leaks != nil {
		fmt.Fprintln(os.Stderr, leaks)
		code = 1
	}
	os.Exit(code)
}

type logBuffer struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (b *logBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *logBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}

func (b *logBuffer) logger() *slog.Logger { return slog.New(slog.NewTextHandler(b, nil)) }

type testNode struct {
	*Node
	logs     *logBuffer
	registry *prometheus.Registry
}

func routerConfig(t *testing.T, name string, seeds ...string) Config {
	return Config{
		Name: name, Role: RoleRouter, StartID: NewStartID(),
		// A port that one test frees may be taken by another.
		ClusterName: t.Name(),
		Address:     Address{Bind: loopback, advertise: loopback},
		Seeds:       seeds,
	}
}

func workerConfig(t *testing.T, name string, seeds ...string) Config {
	cfg := routerConfig(t, name, seeds...)
	cfg.Role, cfg.LinkPort = RoleWorker, 5555
	cfg.Linked = func(string) bool { return true }
	return cfg
}

func start(t *testing.T, cfg Config) testNode {
	t.Helper()
	n := testNode{logs: &logBuffer{}, registry: prometheus.NewRegistry()}
	cfg.Logger, cfg.Registerer = n.logs.logger(), n.registry
	var err error
	if n.Node, err = Join(cfg); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := n.Close(); err != nil {
			t.Error(err)
		}
	})
	return n
}

// kill stops the node without a word to the others.
func (n testNode) kill() {
	n.stopTasks()
	n.close = sync.OnceValue(n.list.Shutdown)
	_ = n.close()
}

func (n testNode) port() int { return int(n.addr.Port()) }

// count sums a counter's series, or only those with the given label values.
func (n testNode) count(t *testing.T, name string, labels ...string) (sum float64) {
	t.Helper()
	families, err := n.registry.Gather()
	if err != nil {
		t.Fatal(err)
	}
	for _, family := range families {
		for _, m := range family.GetMetric() {
			if family.GetName() == name && (len(labels) == 0 || slices.Contains(labels, m.GetLabel()[0].GetValue())) {
				sum += m.GetCounter().GetValue()
			}
		}
	}
	return sum
}

// awaitMembers looks again only when signalled, so it also tests Changed.
func (n testNode) awaitMembers(t *testing.T, want ...string) {
	t.Helper()
	timeout := time.After(patience)
	for {
		var names []string
		for _, m := range n.Members() {
			names = append(names, m.Name)
		}
		if slices.Equal(names, want) {
			return
		}
		select {
		case <-n.Changed():
		case <-timeout:
			t.Fatalf("members are %q, want %q; log:\n%s", names, want, n.logs)
		}
	}
}

func await(t *testing.T, what string, holds func() bool) {
	t.Helper()
	poll := time.NewTicker(10 * time.Millisecond)
	defer poll.Stop()
	for timeout := time.After(patience); !holds(); {
		select {
		case <-poll.C:
		case <-timeout:
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

// freeAddr returns an address whose TCP and UDP ports were free a moment ago.
func freeAddr(t *testing.T) netip.AddrPort {
	t.Helper()
	n := start(t, routerConfig(t, "placeholder"))
	n.kill()
	return n.addr
}

func wantError(t *testing.T, err error, part string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), part) {
		t.Errorf("error is %v, want one that mentions %q", err, part)
	}
}
