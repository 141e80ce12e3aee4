package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"flotilla/cmd/internal/bench/arena"
	"flotilla/cmd/internal/bench/report"
)

type routingCmd struct {
	suiteFlags
	Flotilla string         `default:"bin/flotilla" placeholder:"FILE" help:"The flotilla binary (${default})."`
	Routers  []arena.Router `placeholder:"NAME" help:"Run only these: smg, sglang-router, vllm-router or flotilla-POLICY. Default: the three peers, and the policies round_robin, least_prefill and auto."`
	Seeds    []uint64       `default:"1,2,3" help:"Seeds to run."`
	Redo     string         `default:"none" enum:"none,flagged,all" help:"Which of the chosen runs to make again although they have a result: ${enum}."`
}

func (c *routingCmd) Help() string {
	return `Each run gets a fresh fleet and leaves a JSON file, so an interrupted comparison resumes where it stopped. A result is kept until its workload, fleet or rate changes: after a change to Flotilla, use --redo. "--redo flagged --slowdown 2" replaces the runs that the host was too busy for. The table and the plot cover the chosen workloads and seeds, with every router that has results for them.

Example:

    flotilla-bench routing --peers "$(deploy/bench/peers.sh)" --workloads chat --routers flotilla-auto --redo all`
}

func (c *routingCmd) Run(ctx context.Context) error {
	suite, a, err := c.open()
	if err != nil {
		return err
	}
	a.Flotilla = c.Flotilla
	chosen, shown := c.Routers, arena.Routers()
	for _, router := range chosen {
		if err := router.Validate(); err != nil {
			return err
		}
		if !slices.Contains(shown, router) {
			shown = append(shown, router)
		}
	}
	if len(chosen) == 0 {
		chosen = shown
	}
	store := arena.Store(filepath.Join(c.Out, "runs"))
	err = c.runAll(ctx, a, store, slices.DeleteFunc(c.trials(suite, chosen), func(t arena.Trial) bool {
		record, done := store.Load(t)
		return done && (c.Redo == "none" || c.Redo == "flagged" && len(record.Result.Flags()) == 0)
	}))

	var results report.Comparison
	for _, t := range c.trials(suite, shown) {
		if record, done := store.Load(t); done {
			results = append(results, record)
		}
	}
	if len(results) == 0 {
		return err
	}
	fmt.Printf("\n%s\nThe table, the plot and the runs are in %s.\n", results.Markdown(), c.Out)
	return errors.Join(err, results.Save(c.Out))
}

// trials go seed by seed, so that a comparison cut short has whole seeds, and
// routers that are compared run close together in time.
func (c *routingCmd) trials(suite arena.Suite, routers []arena.Router) []arena.Trial {
	var trials []arena.Trial
	for _, seed := range c.Seeds {
		for _, scenario := range suite.Scenarios {
			for _, router := range routers {
				trials = append(trials, arena.Trial{
					Fleet: suite.Fleet, Scenario: scenario, Router: router, Seed: seed, Rate: suite.Load * scenario.SustainedRate,
				})
			}
		}
	}
	return trials
}

// runAll carries on past a run that fails, and returns the first such error.
func (c *routingCmd) runAll(ctx context.Context, a arena.Arena, store arena.Store, trials []arena.Trial) error {
	var runs errgroup.Group
	runs.SetLimit(c.Parallel)
	var ended atomic.Int64
	for _, t := range trials {
		runs.Go(func() error {
			if ctx.Err() != nil {
				return ctx.Err()
			}
			t, start := c.slowed(t), time.Now()
			result, err := a.Run(ctx, t)
			if err != nil {
				fmt.Fprintf(os.Stderr, "[%d/%d] %v\n", ended.Add(1), len(trials), err)
				return err
			}
			fmt.Fprintf(os.Stderr, "[%d/%d] %s in %.0f s: %s\n", ended.Add(1), len(trials), t, time.Since(start).Seconds(), report.Line(t.FullSize(result)))
			return store.Save(t, result)
		})
	}
	return runs.Wait()
}
