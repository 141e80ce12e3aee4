package arena

import (
	"context"
	"crypto/rand"
	"net"
	"os"
	"strconv"
	"strings"
)

// Mesh is Flotilla routers that are to share a great many workers.
type Mesh struct {
	Routers []MeshRouter

	stage       *Stage
	clusterName string
	seeds       []string
}

// MeshRouter is a router of a Mesh.
type MeshRouter struct {
	URL, AdminURL string
	Meter         Meter
}

// RaiseMesh starts routers that have no workers yet.
func (p Programs) RaiseMesh(ctx context.Context, stage *Stage, routers int) (*Mesh, error) {
	m := &Mesh{stage: stage, clusterName: "bench-" + rand.Text()[:8]}
	for range routers {
		ports, err := freePorts(3)
		if err != nil {
			return nil, err
		}
		command := []string{
			p.Flotilla, "router", "--log-level", "warn", "--cluster-name", m.clusterName,
			"--port", ports[0], "--admin-port", ports[1], "--gossip-port", ports[2],
		}
		for _, seed := range m.seeds {
			command = append(command, "--join", seed)
		}
		group, err := stage.Start(command...)
		if err != nil {
			return nil, err
		}
		router := MeshRouter{URL: localURL(ports[0]), AdminURL: localURL(ports[1])}
		if err := router.AwaitWorkers(ctx, 0); err != nil {
			return nil, err
		}
		if router.Meter, err = NewMeter(group); err != nil {
			return nil, err
		}
		m.Routers, m.seeds = append(m.Routers, router), append(m.seeds, net.JoinHostPort(loopback, ports[2]))
	}
	return m, nil
}

// StartWorkers runs workers in one process, and does not wait for them. The program
// that is running must have flotilla-bench's `workers` command.
func (m *Mesh) StartWorkers(count int, engineURLs []string) (Group, error) {
	self, err := os.Executable()
	if err != nil {
		return 0, err
	}
	return m.stage.Start(self, "workers", "--log-level", "warn", "--count", strconv.Itoa(count), "--cluster-name", m.clusterName,
		"--join", strings.Join(m.seeds, ","), "--engine-urls", strings.Join(engineURLs, ","))
}

// AwaitWorkers returns once that many workers take the router's requests.
func (r MeshRouter) AwaitWorkers(ctx context.Context, want int) error {
	return awaitWorkers(ctx, r.AdminURL+"/workers", want)
}
