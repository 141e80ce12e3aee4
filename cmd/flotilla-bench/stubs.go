package main

import (
	"context"
	"net"

	"golang.org/x/sync/errgroup"

	"flotilla/cmd/internal/bench/stub"
)

// stubsCmd is the process in which a benchmark runs its stub engines.
type stubsCmd struct {
	Addrs []string `arg:""`
}

func (c *stubsCmd) Run(ctx context.Context) error {
	engines, ctx := errgroup.WithContext(ctx)
	for i, addr := range c.Addrs {
		listener, err := net.Listen("tcp", addr)
		if err != nil {
			return err
		}
		engines.Go(func() error { return stub.Serve(ctx, listener, float64(i)/float64(len(c.Addrs))) })
	}
	return engines.Wait()
}
