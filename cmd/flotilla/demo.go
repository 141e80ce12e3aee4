package main

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"time"

	"flotilla/cmd/internal/demo"
)

type demoCmd struct {
	Port      int `default:"30000" help:"Port of the API; 0 picks a free one."`
	AdminPort int `default:"29000" help:"Port of the admin API; 0 picks a free one."`
}

func (*demoCmd) Help() string {
	return "Starts a router and three simulated engines of different limits, each with its worker, as separate processes on loopback. " +
		"Shows the fleet and a reply with its statistics, then serves until Ctrl-C. No model runs: the text and timings are made up."
}

func (c *demoCmd) Run(ctx context.Context, log *slog.Logger) error {
	binary, err := os.Executable()
	if err != nil {
		return fmt.Errorf("find this program: %w", err)
	}
	return demo.Run(ctx, demo.Config{
		Binary:       binary,
		Engines:      demo.SimulatedEngines(binary),
		Simulated:    true,
		Port:         c.Port,
		AdminPort:    c.AdminPort,
		StartTimeout: time.Minute,
		Out:          os.Stdout,
		Log:          log,
	})
}
