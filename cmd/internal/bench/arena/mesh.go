package arena

import (
	"cmp"
	"context"
	"crypto/rand"
	"net"
	"os"
	"strconv"
	"strings"
)

// Mesh is Flotilla routers that share a great many workers.
type Mesh struct {
	flotilla    string
	clusterName string
	seed        string // the gossip address of the first router, and then of the first worker
}

// MeshRouter is a router of a Mesh.
type MeshRouter struct {
	URL, AdminURL string
	Meter         Meter
}

// NewMesh returns a mesh in which nothing runs yet.
func (p Programs) NewMesh() *Mesh {
	return &Mesh{flotilla: p.Flotilla, clusterName: "bench-" + rand.Text()[:8]}
}

// StartRouter does not wait for the router.
func (m *Mesh) StartRouter(stage *Stage) (MeshRouter, error) {
	ports, err := freePorts(3)
	if err != nil {
		return MeshRouter{}, err
	}
	m.seed = cmp.Or(m.seed, net.JoinHostPort(loopback, ports[2]))
	group, err := stage.Start(m.flotilla, "router", "--insecure", "--log-level", "warn", "--cluster-name", m.clusterName,
		"--port", ports[0], "--admin-port", ports[1], "--gossip-port", ports[2], "--join", m.seed)
	if err != nil {
		return MeshRouter{}, err
	}
	meter, err := NewMeter(group)
	return MeshRouter{URL: localURL(ports[0]), AdminURL: localURL(ports[1]), Meter: meter}, err
}

// StartWorkers runs workers in one process, and does not wait for them. The program
// that is running must have flotilla-bench's `workers` command.
func (m *Mesh) StartWorkers(stage *Stage, count int, engineURLs []string) (Group, error) {
	self, err := os.Executable()
	if err != nil {
		return 0, err
	}
	ports, err := freePorts(1)
	if err != nil {
		return 0, err
	}
	router := m.seed
	m.seed = net.JoinHostPort(loopback, ports[0])
	return stage.Start(self, "workers", "--log-level", "warn", "--count", strconv.Itoa(count), "--cluster-name", m.clusterName,
		"--join", router, "--first-gossip-port", ports[0], "--engine-urls", strings.Join(engineURLs, ","))
}

// AwaitWorkers returns once that many workers take the router's requests.
func (r MeshRouter) AwaitWorkers(ctx context.Context, want int) error {
	return awaitWorkers(ctx, r.AdminURL+"/workers", want)
}
