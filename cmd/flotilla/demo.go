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

	LlamaServer []string `arg:"" optional:"" help:"After --, a llama-server command to run in place of the simulators."`
}

func (*demoCmd) Help() string {
	return "Starts a router and three simulated engines of different limits, each with its worker, as separate processes on loopback. " +
		"Shows the fleet and a reply with its statistics, then serves until Ctrl-C. No model runs: the text and timings are made up.\n\n" +
		"For real answers, give a llama.cpp command, which is run twice with different limits:\n\n" +
		"    flotilla demo -- llama-server --model model.gguf"
}

func (c *demoCmd) Run(ctx context.Context, log *slog.Logger) error {
	binary, err := os.Executable()
	if err != nil {
		return fmt.Errorf("find this program: %w", err)
	}
	config := demo.Config{
		Binary:       binary,
		Engines:      demo.SimulatedEngines(binary),
		Simulated:    true,
		Port:         c.Port,
		AdminPort:    c.AdminPort,
		StartTimeout: time.Minute,
		Out:          os.Stdout,
		Log:          log,
	}
	if len(c.LlamaServer) > 0 {
		config.Simulated, config.StartTimeout = false, 10*time.Minute // a large model loads slowly
		if config.Engines, err = demo.LlamaCppEngines(c.LlamaServer); err != nil {
			return err
		}
	}
	return demo.Run(ctx, config)
}
