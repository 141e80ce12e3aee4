package main

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"flotilla/metrics"
	"flotilla/router"
)

type routerCmd struct {
	Host      string `default:"127.0.0.1" help:"Address of the API."`
	Port      uint16 `default:"30000" help:"Port of the API."`
	AdminHost string `default:"127.0.0.1" help:"Address of the admin port."`
	AdminPort uint16 `default:"29000" help:"Port of /workers and /metrics."`

	Join            []string `group:"Fleet" placeholder:"HOST[:PORT]" help:"Another router of the same fleet. Repeatable."`
	ClusterName     string   `group:"Fleet" default:"flotilla" help:"Name that keeps this fleet apart from others."`
	ClusterHost     string   `group:"Fleet" default:"127.0.0.1" help:"Address that gossip binds. Workers on other machines need one that they can reach, or 0.0.0.0."`
	AdvertiseHost   string   `group:"Fleet" help:"Address that others reach this router at, if not --cluster-host."`
	GossipPort      uint16   `group:"Fleet" default:"7946" help:"Port of gossip, TCP and UDP."`
	LinkCompression string   `group:"Fleet" default:"auto" enum:"auto,always,never" help:"When to compress large bodies on links: auto (except on loopback), always or never."`

	MaxModelLen          int           `group:"Requests" placeholder:"TOKENS" help:"Hold the fleet limit at or below this."`
	MinModelLen          int           `group:"Requests" placeholder:"TOKENS" help:"Exclude workers whose limit is under this, so that they cannot shrink the fleet's."`
	AllowRoute           []string      `group:"Requests" placeholder:"[GET:]PATH" help:"Relay this engine route too. Repeatable."`
	MaxPayloadSize       int64         `group:"Requests" default:"134217728" help:"Largest request body, in bytes."`
	SSEKeepAliveInterval time.Duration `group:"Requests" name:"sse-keep-alive-interval" default:"15s" help:"Send a comment on a stream that has been silent this long; 0 never does."`
	DrainTimeout         time.Duration `group:"Requests" default:"25s" help:"How long running requests get to finish after SIGTERM."`

	EnablePerRequestMetrics     bool   `group:"Statistics" default:"true" negatable:"" help:"Put timing in each reply's metrics."`
	PerRequestSpecDecodeMetrics string `group:"Statistics" default:"summary" enum:"none,summary,detailed" help:"Speculation figures in each reply's metrics: none, summary or detailed."`
	EnableForceIncludeUsage     bool   `group:"Statistics" help:"End every stream with a usage chunk, asked for or not."`
}

func (c *routerCmd) Help() string {
	return `Workers join by themselves, so there is no list to keep.

Example:

    flotilla router --host 0.0.0.0 --cluster-host 10.0.0.5`
}

func (c *routerCmd) Validate() error {
	switch {
	case c.MaxModelLen < 0 || c.MaxModelLen == 1:
		return errors.New("--max-model-len must be at least 2, which is one token of prompt and one of output")
	case c.MaxPayloadSize < 1 || c.MaxPayloadSize > 1<<30:
		return errors.New("--max-payload-size must be between 1 and 1073741824 bytes")
	}
	return nil
}

func (c *routerCmd) Run(ctx context.Context, log *slog.Logger) error {
	return router.Run(ctx, router.Config{
		Host: c.Host, Port: int(c.Port), AdminHost: c.AdminHost, AdminPort: int(c.AdminPort),
		Seeds: c.Join, ClusterName: c.ClusterName, ClusterHost: c.ClusterHost, AdvertiseHost: c.AdvertiseHost,
		GossipPort: int(c.GossipPort), LinkCompression: c.LinkCompression,
		MaxModelLen: c.MaxModelLen, MinModelLen: c.MinModelLen, AllowRoutes: c.AllowRoute, MaxPayloadSize: c.MaxPayloadSize,
		Shown:             metrics.Shown{Timing: c.EnablePerRequestMetrics, Speculation: metrics.Detail(c.PerRequestSpecDecodeMetrics)},
		ForceIncludeUsage: c.EnableForceIncludeUsage, KeepAliveInterval: c.SSEKeepAliveInterval, DrainTimeout: c.DrainTimeout,
		Logger: log,
	})
}
