package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"flotilla/cmd/internal/bench/arena"
	"flotilla/cmd/internal/bench/replay"
	"flotilla/cmd/internal/bench/report"
)

type calibrateCmd struct {
	suiteFlags
	Routers   []arena.Router `placeholder:"NAME" help:"Try only these peers, in this order."`
	Seed      uint64         `default:"1" help:"Seed of every run."`
	Precision float64        `default:"0.05" help:"Stop when a rate that is this share higher is too much for every peer."`
}

func (c *calibrateCmd) Help() string {
	return `The search starts from each workload's sustained_rate, and writes the new one into the suite's file. Rates and times are those of the full-size system. Run it on a quiet host: a flagged run may miss the target through no fault of the peer, and so lower the rate.`
}

func (c *calibrateCmd) Validate() error {
	if slices.ContainsFunc(c.Routers, func(r arena.Router) bool { return !r.IsPeer() }) {
		return fmt.Errorf("--routers takes only the peers, %v", arena.Peers())
	}
	if c.Precision <= 0 {
		return errors.New("--precision must be positive")
	}
	return nil
}

func (c *calibrateCmd) Run(ctx context.Context) error {
	suite, a, err := c.open()
	if err != nil {
		return err
	}
	peers := c.Routers
	if len(peers) == 0 {
		peers = arena.Peers()
	}
	run := func(t arena.Trial) (replay.Result, error) {
		result, err := a.Run(ctx, t)
		if err == nil {
			fmt.Fprintf(os.Stderr, "%s at %.2f requests/s: %s\n", t, t.Rate, report.Line(t.FullSize(result)))
		}
		return result, err
	}

	var searches errgroup.Group
	searches.SetLimit(c.Parallel)
	var file sync.Mutex // guards the suite's file
	for _, scenario := range suite.Scenarios {
		searches.Go(func() error {
			rate, err := arena.SustainedRate(c.slowed(arena.Trial{Fleet: suite.Fleet, Scenario: scenario, Seed: c.Seed}), peers, c.Precision, run)
			if err != nil {
				return fmt.Errorf("calibrate %s: %w", scenario.Name, err)
			}
			fmt.Printf("%s: the best peer sustains %.2f requests/s (simulated)\n", scenario.Name, rate)
			file.Lock()
			defer file.Unlock()
			return arena.StoreSustainedRate(c.Suite, scenario.Name, rate)
		})
	}
	return searches.Wait()
}
