// Package worker puts inference engines into a fleet.
//
// One process has a station for each engine, and a station has a worker for each
// of its engine's data-parallel ranks. Routers see only workers.
package worker

import (
	"cmp"
	"context"
	"log/slog"
	"net"
	"net/url"
	"os"
	"strings"

	"golang.org/x/sync/errgroup"

	"flotilla/internal/worker/launch"
)

// Init must come first in the main function of a program that launches engines.
// The program is started again as each engine's keeper, and Init then never returns.
func Init() { launch.KeepIfAsked() }

// Run serves until ctx ends or an engine proves unable to start. It then takes no
// new work, lets running requests finish for up to DrainTimeout, leaves the fleet,
// and last of all stops the engines that it launched. Their output goes to standard error.
func Run(ctx context.Context, config Config) error {
	if err := config.Validate(); err != nil {
		return err
	}
	config.Logger = cmp.Or(config.Logger, slog.Default())
	guard := newGuardLog(config.Logger)
	stations, err := newStations(&config, guard)
	if err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	if config.HealthPort != 0 {
		stop, err := serveHealth(&config, guard.registry, stations, ctx.Done())
		if err != nil {
			return err
		}
		defer stop()
	}
	for _, s := range stations {
		group.Go(func() error { return s.run(ctx) })
	}
	return group.Wait()
}

func newStations(config *Config, guard *guardLog) ([]*station, error) {
	if len(config.Command) == 0 {
		s, err := newStation(config, guard, config.Name, nil)
		return []*station{s}, err
	}
	groups, err := launch.GroupGPUs(config.GPUs, config.GPUsPerEngine)
	if err != nil {
		return nil, err
	}
	plans, err := launch.NewPlans(config.Command, os.Environ(), groups)
	if err != nil {
		return nil, err
	}
	stations := make([]*station, len(plans))
	for i, plan := range plans {
		name := config.Name
		if name != "" && len(plans) > 1 {
			name += "-gpu" + strings.Join(groups[i], "-")
		}
		if stations[i], err = newStation(config, guard, name, plan); err != nil {
			return nil, err
		}
		if len(plans) > 1 {
			stations[i].logPrefix = "[" + stations[i].name + "] "
		}
	}
	return stations, nil
}

// defaultName is host:engine-port, with this machine's name for a local engine. A path
// is added, since it is what tells the engines behind a gateway apart.
func defaultName(engineURL *url.URL) string {
	host, port := engineURL.Hostname(), engineURL.Port()
	if port == "" {
		port = map[string]string{"http": "80", "https": "443"}[engineURL.Scheme]
	}
	if ip := net.ParseIP(host); host == "localhost" || ip.IsLoopback() || ip.IsUnspecified() {
		if name, err := os.Hostname(); err == nil {
			host = name
		}
	}
	return net.JoinHostPort(host, port) + strings.ReplaceAll(engineURL.Path, "/", "-")
}
