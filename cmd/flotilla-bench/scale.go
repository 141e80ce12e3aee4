package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"flotilla/cmd/internal/bench/arena"
	"flotilla/cmd/internal/bench/overhead"
	"flotilla/cmd/internal/bench/report"
)

type scaleCmd struct {
	Flotilla string `default:"bin/flotilla" placeholder:"FILE" help:"The flotilla binary (${default})."`
	Workers  []int  `default:"50,500" help:"Sizes of fleet."`
	Rounds   int    `default:"3" help:"How many routers are added to each fleet and measured."`
	Out      string `default:"bin/bench-scale" placeholder:"DIR" help:"Directory for results and logs (${default})."`
}

func (c *scaleCmd) Help() string {
	return `The workers run in one process, over real gossip and real links, and form a fleet around one router. Each further router is timed until it has found them all, is left idle, and then gets 100 streamed chats of 16 KiB a second. It needs Linux.`
}

func (c *scaleCmd) Run(ctx context.Context) error {
	if c.Rounds < 1 || len(c.Workers) == 0 || slices.Min(c.Workers) < 1 {
		return errors.New("--rounds and --workers must be positive")
	}
	if err := os.MkdirAll(c.Out, 0o755); err != nil {
		return err
	}
	log, err := os.Create(filepath.Join(c.Out, "scale.log"))
	if err != nil {
		return err
	}
	defer log.Close()
	var runs []overhead.Scale
	var failures error
	for _, workers := range c.Workers {
		fmt.Fprintf(os.Stderr, "Starting %d workers.\n", workers)
		measured, err := overhead.MeasureScale(ctx, arena.Programs{Flotilla: c.Flotilla}, workers, c.Rounds, log)
		runs, failures = append(runs, measured...), errors.Join(failures, err)
	}
	text, err := json.MarshalIndent(runs, "", "  ")
	if err != nil {
		return err
	}
	table := report.Scale(runs)
	fmt.Printf("\n%s\nThe table and the runs are in %s.\n", table, c.Out)
	return errors.Join(failures, os.WriteFile(filepath.Join(c.Out, "scale.json"), text, 0o644), os.WriteFile(filepath.Join(c.Out, "scale.md"), []byte(table), 0o644))
}
