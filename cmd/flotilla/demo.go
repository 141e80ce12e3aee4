package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"time"

	"flotilla/cmd/internal/demo"
	"flotilla/cmd/internal/shell"
	"flotilla/internal/cluster"
)

type demoCmd struct {
	Port      uint16 `default:"30000" help:"Port of the API; 0 picks a free one."`
	AdminPort uint16 `default:"29000" help:"Port of the status page and the admin API; 0 picks a free one."`

	Traffic      bool          `help:"Have made-up users chat with the fleet, so that the status page has something to show."`
	Roles        bool          `help:"Add an engine that computes prompts for the others, and show which requests the router splits."`
	Kill         bool          `help:"Kill a worker in mid-answer, show that the answer goes on, and start the worker again."`
	KillInterval time.Duration `default:"30s" help:"With --kill, the time until the next; 0 kills only once."`

	LlamaServer []string `arg:"" optional:"" help:"After --, a llama-server command to run in place of the simulators."`
}

func (*demoCmd) Help() string {
	return "Starts a router and three simulated engines of different limits, each with its worker, as separate processes on loopback. " +
		"Shows the fleet and a reply with its statistics, then serves until Ctrl-C. No model runs: the text and timings are made up.\n\n" +
		"For real answers, give a llama.cpp command, which is run twice with different limits.\n\n" +
		"Examples:\n\n" +
		"    flotilla demo --traffic --kill\n" +
		"    flotilla demo --roles --traffic\n" +
		"    flotilla demo -- llama-server --model model.gguf"
}

func (c *demoCmd) Validate() error {
	if c.Roles && len(c.LlamaServer) > 0 {
		return errors.New("--roles needs the simulators, since llama.cpp cannot hand a prompt's cache to another engine; leave one of the two out")
	}
	return nil
}

func (c *demoCmd) Run(ctx context.Context, log *slog.Logger) error {
	binary, err := os.Executable()
	if err != nil {
		return fmt.Errorf("find this program: %w", err)
	}
	out := shell.NewSpool(os.Stdout, func(lines int) { log.Warn("dropped lines that standard output did not take", "lines", lines) })
	defer out.Flush()
	config := demo.Config{
		Binary:       binary,
		Engines:      demo.SimulatedEngines(binary),
		Simulated:    true,
		Port:         int(c.Port),
		AdminPort:    int(c.AdminPort),
		StartTimeout: time.Minute,
		Traffic:      c.Traffic,
		Kill:         c.Kill,
		KillInterval: c.KillInterval,
		Out:          out,
		Log:          log,
	}
	if _, _, err := cluster.UserSecret(); errors.Is(err, cluster.ErrNoPlace) {
		config.Secret = rand.Text() // as in a container in which nothing can be written
	}
	if c.Roles {
		config.Engines = demo.EnginesWithRoles(binary)
	}
	if len(c.LlamaServer) > 0 {
		config.Simulated, config.StartTimeout = false, 10*time.Minute // a large model loads slowly
		if config.Engines, err = demo.LlamaCppEngines(c.LlamaServer); err != nil {
			return err
		}
	}
	return demo.Run(ctx, config)
}
