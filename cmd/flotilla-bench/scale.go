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
	Rounds   int    `default:"3" help:"How often each size is measured."`
	Out      string `default:"bin/bench-scale" placeholder:"DIR" help:"Directory for results and logs (${default})."`
}

func (c *scaleCmd) Help() string {
	return `Two routers share the workers, which run in one process over real gossip and real links. One router then gets 250 streamed chats of 16 KiB a second. It needs Linux.`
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
	for _, workers := range slices.Repeat(c.Workers, c.Rounds) {
		run, err := overhead.MeasureScale(ctx, arena.Programs{Flotilla: c.Flotilla}, workers, log)
		if err != nil {
			return err
		}
		runs = append(runs, run)
		fmt.Fprintf(os.Stderr, "[%d/%d] %d workers were ready in %.1f s\n", len(runs), len(c.Workers)*c.Rounds, workers, run.Discovery.Seconds())
	}
	text, err := json.MarshalIndent(runs, "", "  ")
	if err != nil {
		return err
	}
	table := report.Scale(runs)
	fmt.Printf("\n%s\nThe table and the runs are in %s.\n", table, c.Out)
	return errors.Join(os.WriteFile(filepath.Join(c.Out, "scale.json"), text, 0o644), os.WriteFile(filepath.Join(c.Out, "scale.md"), []byte(table), 0o644))
}
