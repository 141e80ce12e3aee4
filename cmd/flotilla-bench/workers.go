package main

import (
	"context"
	"fmt"
	"log/slog"
	"runtime/debug"
	"time"

	"golang.org/x/sync/errgroup"

	"flotilla/cmd/internal/bench/overhead"
	"flotilla/internal/worker"
)

// workersCmd is the process in which a benchmark runs many workers. Each gossips and
// listens as if it were alone.
type workersCmd struct {
	Count       int      `required:""`
	Join        []string `required:""`
	ClusterName string   `required:""`
	EngineURLs  []string `required:"" name:"engine-urls"`
	// FirstGossipPort is that of the first worker, through which routers can then join.
	FirstGossipPort int
}

func (c *workersCmd) Run(ctx context.Context, log *slog.Logger) error {
	// The collector would otherwise take half of the host while gossip spreads.
	debug.SetGCPercent(400)
	workers, ctx := errgroup.WithContext(ctx)
	for i := range c.Count {
		config := worker.Config{
			Name: fmt.Sprint("gpu-", i), EngineURL: c.EngineURLs[i%len(c.EngineURLs)], Seeds: c.Join, ClusterName: c.ClusterName, Logger: log,
		}
		if i == 0 {
			config.GossipPort = c.FirstGossipPort
		}
		workers.Go(func() error { return worker.Run(ctx, config) })
		if started := i + 1; started%overhead.Wave == 0 {
			time.Sleep(overhead.RestAfterWave(started))
		}
	}
	return workers.Wait()
}
