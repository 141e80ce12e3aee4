// Package worker puts one inference engine into a fleet.
package worker

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"net/url"
	"os"
	"time"

	"flotilla/cluster"
	"flotilla/protocol"
	"flotilla/protocol/link"
	"flotilla/worker/internal/engine"
	"flotilla/worker/internal/ledger"
	"flotilla/worker/internal/probe"
)

const (
	// requestWindow lets most bodies cross the link without waiting for credit.
	requestWindow = 1 << 20
	// maxRequest is a last guard; the router's --max-payload-size is the limit that counts.
	maxRequest = 2 << 30
)

// Config holds a worker's settings. Each has a flag of `flotilla worker`.
type Config struct {
	Name           string // empty for host:engine-port
	EngineURL      string
	EngineAPIKey   string
	MaxModelLen    int    // 0 for the engine's own limit
	WeightsVersion string // empty for what the engine says

	Seeds         []string
	ClusterName   string
	ClusterHost   string
	AdvertiseHost string
	GossipPort    int // 0 for a free one
	LinkPort      int // 0 for a free one

	DrainTimeout time.Duration
	Logger       *slog.Logger
}

// worker serves the streams that routers open.
type worker struct {
	name           string
	maxModelLen    int
	weightsVersion string
	prober         *probe.Prober
	ledger         *ledger.Ledger
	draining       <-chan struct{}
	log            *slog.Logger
}

// Run serves until ctx ends. It then takes no new work, lets running requests
// finish for up to DrainTimeout, and leaves the fleet.
func Run(ctx context.Context, config Config) error {
	client, err := engine.NewClient(config.EngineURL, config.EngineAPIKey)
	if err != nil {
		return err
	}
	defer client.Close()
	if config.Name == "" {
		config.Name = defaultName(client.URL())
	}
	log := config.Logger.With("worker", config.Name)
	w := &worker{name: config.Name, maxModelLen: config.MaxModelLen, weightsVersion: config.WeightsVersion, ledger: ledger.New(), draining: ctx.Done(), log: log}
	w.prober = probe.New(client, config.MaxModelLen, w.ledger.SetEngineLoad, log)

	address, err := cluster.ResolveAddress(ctx, config.ClusterHost, config.AdvertiseHost, config.Seeds, log)
	if ctx.Err() != nil {
		return nil
	} else if err != nil {
		return err
	}
	startID := cluster.NewStartID()
	listener, err := link.Listen(netip.AddrPortFrom(address.Bind, uint16(config.LinkPort)), link.Config{
		StartID: startID, Window: requestWindow, MaxMessage: maxRequest,
	}, w.serve)
	if err != nil {
		return fmt.Errorf("%w; choose another --link-port or --cluster-host", err)
	}
	defer listener.Close()
	node, err := cluster.Join(cluster.Config{
		Name: config.Name, Role: cluster.RoleWorker, StartID: startID, Protocol: protocol.Version,
		LinkPort: int(listener.Addr().Port()), ClusterName: config.ClusterName,
		Address: address, Port: config.GossipPort, Seeds: config.Seeds, Linked: listener.Linked, Logger: log,
	})
	if err != nil {
		return err
	}
	log.Info("listening", "gossip", node.Addr(), "link", listener.Addr().String(), "engine_url", client.URL().Redacted())

	w.prober.Run(ctx)
	w.drain(config.DrainTimeout)
	return node.Close()
}

func (w *worker) drain(timeout time.Duration) {
	w.log.Info("draining")
	select {
	case <-w.ledger.Close():
	case <-time.After(timeout):
		w.log.Warn("requests are still running at the end of --drain-timeout; cutting them off")
	}
}

// defaultName is host:engine-port, with this machine's name for a local engine.
func defaultName(engineURL *url.URL) string {
	host, port := engineURL.Hostname(), engineURL.Port()
	if port == "" {
		port = map[string]string{"http": "80", "https": "443"}[engineURL.Scheme]
	}
	if ip := net.ParseIP(host); host == "localhost" || ip.IsLoopback() || ip.IsUnspecified() {
		if name, err := os.Hostname(); err == nil {
			host = name
		}
	}
	return net.JoinHostPort(host, port)
}
