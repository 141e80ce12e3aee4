package main

import (
	"context"
	"log/slog"
	"time"

	"flotilla/worker"
)

type workerCmd struct {
	EngineURL      string        `required:"" placeholder:"URL" help:"Base URL of a running engine."`
	EngineAPIKey   string        `name:"engine-api-key" placeholder:"KEY" help:"The engine's API key. A client's key never reaches the engine."`
	Name           string        `help:"Name in /workers, metrics and replies. Default: host:engine-port."`
	MaxModelLen    uint32        `placeholder:"N" help:"Most tokens of prompt plus output. It lowers the engine's limit, and is required for an engine that does not tell one."`
	WeightsVersion string        `placeholder:"TEXT" help:"Label that tells the workers of a rolling upgrade apart. Default: what the engine says it loaded."`
	DrainTimeout   time.Duration `default:"25s" help:"How long running requests get to finish after SIGTERM."`

	Join          []string `group:"Fleet" required:"" placeholder:"HOST[:PORT]" help:"A router's gossip address. Repeatable, and a DNS name may give several."`
	ClusterName   string   `group:"Fleet" default:"flotilla" help:"Name that keeps this fleet apart from others."`
	ClusterHost   string   `group:"Fleet" help:"Address that gossip and the link bind. Default: the one that reaches the router."`
	AdvertiseHost string   `group:"Fleet" help:"Address that routers reach this worker at, if not --cluster-host."`
	GossipPort    uint16   `group:"Fleet" placeholder:"PORT" help:"Port of gossip, TCP and UDP. Default: a free one."`
	LinkPort      uint16   `group:"Fleet" placeholder:"PORT" help:"Port that routers connect to. Default: a free one."`
}

func (c *workerCmd) Help() string {
	return `The worker and its engine, and the routers, can start in any order.

Example:

    flotilla worker --join 127.0.0.1 --engine-url http://127.0.0.1:8000`
}

func (c *workerCmd) Run(ctx context.Context, log *slog.Logger) error {
	return worker.Run(ctx, worker.Config{
		Name: c.Name, EngineURL: c.EngineURL, EngineAPIKey: c.EngineAPIKey,
		MaxModelLen: int(c.MaxModelLen), WeightsVersion: c.WeightsVersion,
		Seeds: c.Join, ClusterName: c.ClusterName, ClusterHost: c.ClusterHost, AdvertiseHost: c.AdvertiseHost,
		GossipPort: int(c.GossipPort), LinkPort: int(c.LinkPort), DrainTimeout: c.DrainTimeout, Logger: log,
	})
}
