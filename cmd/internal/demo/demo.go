// Package demo runs a small fleet on this machine, as real processes.
package demo

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"log/slog"
	"net"
	"strconv"
	"sync"
	"time"
)

const deathNoticeTimeout = 2 * time.Second

// Config describes the fleet to run.
type Config struct {
	// Binary is the flotilla program, which runs the router and the workers.
	Binary  string
	Engines []Engine
	// Secret is the fleet's cluster secret. If it is empty, the processes use that of the user.
	Secret string
	// Simulated has everything that is shown say so, and has agents among the users.
	Simulated bool
	// Port and AdminPort are the router's. Zero picks a free one.
	Port, AdminPort int
	// StartTimeout is how long the fleet may take to become ready.
	StartTimeout time.Duration
	// Traffic has made-up users chat with the fleet.
	Traffic bool
	// Kill has a worker killed in mid-answer, and another after each KillInterval unless that is 0.
	Kill         bool
	KillInterval time.Duration

	Out io.Writer
	Log *slog.Logger
}

// Engine is an engine to start, and to put a worker in front of.
type Engine struct {
	// Name becomes the name of its worker.
	Name    string
	Command []string
	// Addr is the host:port that Command serves. If it is empty, the engine
	// must announce it as the simulator does, in a JSON log line.
	Addr string
	// Role is that of its worker, or empty for none.
	Role string
}

// SimulatedEngines returns three simulators with different limits, one of
// which speculates.
func SimulatedEngines(binary string) []Engine {
	return []Engine{
		simulator(binary, "sim-large", "16384"),
		simulator(binary, "sim-small", "4096"),
		simulator(binary, "sim-speculative", "8192", "--num-speculative-tokens", "3"),
	}
}

func simulator(binary, name, limit string, flags ...string) Engine {
	command := []string{binary, "sim", "--log-format", "json", "--port", "0", "--model", "simulated-model", "--max-model-len", limit}
	// Slow enough to watch, and small enough that the demo's traffic fills it.
	command = append(command, "--step-time", "20ms", "--prefill-rate", "3000", "--max-num-seqs", "6", "--kv-cache-tokens", "16384")
	return Engine{Name: name, Command: append(command, flags...)}
}

// Run starts the fleet, shows it at work, and serves until ctx ends or one of
// its processes dies, which is an error unless it is a worker that was drained.
// All of them have ended when it returns.
func Run(ctx context.Context, cfg Config) error {
	if err := cmp.Or(checkFree("--port", cfg.Port), checkFree("--admin-port", cfg.AdminPort)); err != nil {
		return err
	}
	running, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	children := &family{log: cfg.Log, onDeath: fail}
	defer children.stop()

	err := serve(running, cfg, children)
	// A request to a dying child fails a moment before its death is known.
	select {
	case <-running.Done():
	case <-time.After(deathNoticeTimeout):
	}
	switch {
	case ctx.Err() != nil:
		fmt.Fprintln(cfg.Out, "\nStopping the fleet.")
		return nil
	case running.Err() != nil:
		return context.Cause(running) // the death, rather than what it interrupted
	}
	return err
}

// checkFree comes before the router's own check, which would name flags that the demo lacks.
func checkFree(flag string, port int) error {
	listener, err := net.Listen("tcp", "127.0.0.1:"+strconv.Itoa(port))
	if err != nil {
		return fmt.Errorf("%w; choose another %s, or 0 for a free one", err, flag)
	}
	return listener.Close()
}

func serve(ctx context.Context, cfg Config, children *family) error {
	show := display{out: cfg.Out, simulated: cfg.Simulated}
	show.starting(len(cfg.Engines))

	starting, cancel := context.WithTimeout(ctx, cfg.StartTimeout)
	defer cancel()
	router, err := startFleet(starting, cfg, children)
	if err != nil {
		return err
	}
	workers, err := router.awaitReady(starting, len(cfg.Engines))
	if err != nil {
		return err
	}
	show.workers(workers)

	model, err := router.model(ctx)
	if err != nil {
		return err
	}
	show.limit(model)
	reply, err := sampleReply(ctx, router, model.ID)
	if err != nil {
		return err
	}
	show.reply(reply)
	if cfg.Engines[0].Role != "" {
		if err := showSplit(ctx, router, model.ID, show); err != nil {
			return err
		}
	}
	show.invitation(router, model.ID, cfg)
	children.serving.Store(true)

	var traffic sync.WaitGroup
	defer traffic.Wait()
	if cfg.Traffic {
		for user := range users {
			var agent *errand
			if cfg.Simulated && user < users/2 {
				agent = &agentErrands[user%len(agentErrands)]
			}
			traffic.Go(func() { converse(ctx, router, model.ID, agent, cfg.Log) })
		}
	}
	if cfg.Kill {
		killer{router: router, model: model.ID, children: children, show: show}.run(ctx, cfg.KillInterval)
	}
	<-ctx.Done()
	return ctx.Err()
}

func startFleet(ctx context.Context, cfg Config, children *family) (routerClient, error) {
	// A cluster name of its own keeps the demo out of any real fleet nearby.
	shared := []string{"--log-format", "json", "--cluster-name", "demo-" + rand.Text()[:8]}
	var env []string
	if cfg.Secret != "" {
		env = []string{"FLOTILLA_CLUSTER_SECRET=" + cfg.Secret}
	}
	router, err := children.start(role{title: "the router", env: env, command: append([]string{
		cfg.Binary, "router", "--port", strconv.Itoa(cfg.Port), "--admin-port", strconv.Itoa(cfg.AdminPort), "--gossip-port", "0",
	}, shared...)})
	if err != nil {
		return routerClient{}, err
	}
	addrs, err := router.awaitListening(ctx)
	if err != nil {
		return routerClient{}, err
	}

	for _, engine := range cfg.Engines {
		addr, err := startEngine(ctx, engine, children)
		if err != nil {
			return routerClient{}, err
		}
		command := append([]string{cfg.Binary, "worker", "--join", addrs.Gossip, "--engine-url", "http://" + addr, "--name", engine.Name}, shared...)
		if engine.Role != "" {
			command = append(command, "--role", engine.Role)
		}
		if _, err := children.start(role{title: "worker " + engine.Name, worker: engine.Name, env: env, command: command}); err != nil {
			return routerClient{}, err
		}
	}
	return routerClient{api: "http://" + addrs.API, admin: "http://" + addrs.Admin}, nil
}

func startEngine(ctx context.Context, engine Engine, children *family) (addr string, err error) {
	process, err := children.start(role{title: "engine " + engine.Name, command: engine.Command})
	if err != nil || engine.Addr != "" {
		return engine.Addr, err
	}
	addrs, err := process.awaitListening(ctx)
	return addrs.Addr, err
}

// sampleReply prefers a reply that has speculation figures to show. Idle workers
// tie and any may be picked, so it asks a few different questions.
func sampleReply(ctx context.Context, router routerClient, model string) (r reply, err error) {
	for _, country := range []string{"France", "Japan", "Italy", "Spain", "Egypt", "Canada", "Greece", "Norway"} {
		if r, err = router.chat(ctx, model, "What is the capital of "+country+"?"); err != nil || r.speculated() {
			break
		}
	}
	return r, err
}
