package arena

import (
	"crypto/rand"
	"fmt"
	"math"
	"net"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

const loopback = "127.0.0.1"

// Router names a contestant.
type Router string

const (
	vllmRouter   Router = "vllm-router"
	sglangRouter Router = "sglang-router"
	smg          Router = "smg"
	// flotillaPrefix is followed by the value of --policy.
	flotillaPrefix = "flotilla-"
)

// Peers are the routers that Flotilla is measured against on any engines.
func Peers() []Router { return []Router{smg, sglangRouter, vllmRouter} }

// Routers are the suite's usual contestants. Any other that it admits is one too.
func (s Suite) Routers() []Router {
	if len(s.Contestants) > 0 {
		return slices.Clone(s.Contestants)
	}
	if s.Mockers.Used() {
		return []Router{Dynamo, flotillaPrefix + "auto"}
	}
	return append(Peers(), flotillaPrefix+"round_robin", flotillaPrefix+"least_prefill", flotillaPrefix+"auto")
}

// IsPeer reports whether the router is another project's.
func (r Router) IsPeer() bool { return r == Dynamo || slices.Contains(Peers(), r) }

// Admit refuses a name that stands for no router that can run on the suite's engines.
func (s Suite) Admit(r Router) error {
	switch p, fixed := r.pools(); {
	case r.role(0) != "" && !s.Fleet.Link.Used():
		return fmt.Errorf("router %s needs engines that can transfer: use make bench-roles", r)
	case fixed && p.prefill+p.decode != s.Fleet.Engines:
		return fmt.Errorf("router %s does not add up to the fleet's %d engines", r, s.Fleet.Engines)
	case r == Dynamo && !s.Mockers.Used():
		return fmt.Errorf("router %s runs only on its own mock engines: use make bench-dynamo", r)
	case !fixed && !r.IsPeer() && !strings.HasPrefix(string(r), flotillaPrefix):
		return fmt.Errorf("router %q is none of %v, nor %sPOLICY, nor like %s", r, append(Peers(), Dynamo), flotillaPrefix, poolsUsage)
	}
	return nil
}

// Programs say where the routers are installed.
type Programs struct {
	// Flotilla is the flotilla binary.
	Flotilla string
	// PeersDir holds a virtual environment for each peer, under its name.
	PeersDir string
}

// deployment is a router in front of some engines.
type deployment struct {
	commands        [][]string
	api, workerList string // URLs
}

func (p Programs) deploy(router Router, engineURLs []string, speedup float64) (deployment, error) {
	ports, err := freePorts(3)
	if err != nil {
		return deployment{}, err
	}
	if router.program().IsPeer() {
		return p.deployPeer(router, engineURLs, speedup, ports[0], ports[1]), nil
	}
	return p.deployFlotilla(router, engineURLs, ports[0], ports[1], ports[2]), nil
}

func (p Programs) deployPeer(router Router, engineURLs []string, speedup float64, port, metricsPort string) deployment {
	bin := filepath.Join(p.PeersDir, string(router.program()), "bin")
	var command []string
	switch router.program() {
	case vllmRouter:
		command = []string{filepath.Join(bin, "vllm-router"), "--log-level", "warning"}
	case sglangRouter:
		command = []string{filepath.Join(bin, "python"), "-m", "sglang_router.launch_router", "--log-level", "warn"}
	default:
		// These two default periods shape its choices, so they follow the faster clock.
		scaled := func(seconds float64) string { return strconv.Itoa(int(math.Ceil(seconds / speedup))) }
		command = []string{
			filepath.Join(bin, "smg"), "launch", "--log-level", "warn", "--disable-tokenizer-autoload",
			"--load-monitor-interval", scaled(10), "--worker-warmup-secs", scaled(60),
		}
	}
	command = slices.Concat(command, []string{
		"--worker-startup-check-interval", "1",
		"--host", loopback, "--port", port, "--prometheus-host", loopback, "--prometheus-port", metricsPort,
	}, router.engineFlags(engineURLs))
	return deployment{commands: [][]string{command}, api: localURL(port), workerList: localURL(port) + "/workers"}
}

func (p Programs) deployFlotilla(router Router, engineURLs []string, port, adminPort, gossipPort string) deployment {
	policy := strings.TrimPrefix(string(router.program()), flotillaPrefix)
	// The other routers encrypt nothing either. A --cluster-secret overrides this.
	shared := []string{"--insecure", "--log-level", "warn", "--cluster-name", "bench-" + rand.Text()[:8]}
	commands := [][]string{append([]string{
		p.Flotilla, "router", "--policy", policy, "--port", port, "--admin-port", adminPort, "--gossip-port", gossipPort,
	}, shared...)}
	for i, url := range engineURLs {
		worker := []string{p.Flotilla, "worker", "--join", net.JoinHostPort(loopback, gossipPort), "--engine-url", url}
		if role := router.role(i); role != "" {
			worker = append(worker, "--role", role)
		}
		commands = append(commands, append(worker, shared...))
	}
	return deployment{commands: commands, api: localURL(port), workerList: localURL(adminPort) + "/workers"}
}

func localURL(port string) string { return "http://" + net.JoinHostPort(loopback, port) }

// freePorts holds each port until it has them all, so that they differ.
func freePorts(n int) ([]string, error) {
	var ports []string
	for range n {
		listener, err := net.Listen("tcp", loopback+":0")
		if err != nil {
			return nil, fmt.Errorf("find a free port: %w", err)
		}
		defer listener.Close()
		ports = append(ports, strconv.Itoa(listener.Addr().(*net.TCPAddr).Port))
	}
	return ports, nil
}
