package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"flotilla/cmd/internal/bench/arena"
	"flotilla/cmd/internal/bench/overhead"
	"flotilla/cmd/internal/bench/report"
)

type scaleCmd struct {
	Flotilla string        `default:"bin/flotilla" placeholder:"FILE" help:"The flotilla binary (${default})."`
	Workers  []int         `default:"50,500" help:"Sizes of fleet."`
	Routers  []int         `default:"2,5" help:"Numbers of routers among which hearing is measured, in the smallest fleet if it has at most 100 workers. 1 leaves it out."`
	Rounds   int           `default:"3" help:"How often each figure is measured."`
	ChunkCPU time.Duration `default:"20us" name:"chunk-cpu" help:"A router's CPU for a streamed chunk, from the overhead command. It goes into the routers for 10,000 GPUs."`
	Out      string        `default:"bin/bench-scale" placeholder:"DIR" help:"Directory for results and logs (${default})."`
}

func (c *scaleCmd) Help() string {
	return `The workers run in one process, over real gossip and real links, and form a fleet around one router. More routers join it, to hear of its 100 streamed chats of 16 KiB a second. Then a lone router is timed until it has found all workers, is left idle, and gets the same chats. It needs Linux.`
}

func (c *scaleCmd) Run(ctx context.Context) error {
	if c.Rounds < 1 || c.ChunkCPU <= 0 || len(c.Workers) == 0 || slices.Min(c.Workers) < 1 {
		return errors.New("--rounds, --workers and --chunk-cpu must be positive")
	}
	if len(c.Routers) == 0 || slices.Min(c.Routers) < 1 || slices.Max(c.Routers) > 20 {
		return errors.New("--routers takes numbers from 1 to 20")
	}
	if err := os.MkdirAll(c.Out, 0o755); err != nil {
		return err
	}
	log, err := os.Create(filepath.Join(c.Out, "scale.log"))
	if err != nil {
		return err
	}
	defer log.Close()
	var runs overhead.ScaleResults
	var failures error
	for i, workers := range slices.Sorted(slices.Values(c.Workers)) {
		fmt.Fprintf(os.Stderr, "Starting %d workers.\n", workers)
		plan := overhead.ScalePlan{Workers: workers, Rounds: c.Rounds}
		if i == 0 && workers <= overhead.MostForHearing {
			plan.Routers = slices.DeleteFunc(slices.Sorted(slices.Values(c.Routers)), func(count int) bool { return count == 1 })
		}
		failures = errors.Join(failures, runs.Measure(ctx, arena.Programs{Flotilla: c.Flotilla}, plan, log))
	}
	text, err := json.MarshalIndent(runs, "", "  ")
	if err != nil {
		return err
	}
	table := report.Scale(runs, c.ChunkCPU)
	fmt.Printf("\n%s\nThe tables and the runs are in %s.\n", table, c.Out)
	return errors.Join(failures, os.WriteFile(filepath.Join(c.Out, "scale.json"), text, 0o644), os.WriteFile(filepath.Join(c.Out, "scale.md"), []byte(table), 0o644))
}
