package worker

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"flotilla/internal/cluster"
	"flotilla/internal/worker/control"
	"flotilla/internal/worker/engine"
	"flotilla/internal/worker/launch"
	"flotilla/internal/worker/notify"
	"flotilla/internal/worker/probe"
)

// station is one engine and its workers.
type station struct {
	config    *Config
	guard     *guardLog
	name      string
	plan      *launch.Plan // nil for an attached engine
	logPrefix string
	client    *engine.Client
	engineID  string
	monitor   *probe.Monitor
	control   *control.Controller
	log       *slog.Logger

	// dismissed is raised when a worker is told to drain, and dismissedAll is set once all have been.
	dismissed    notify.Signal
	dismissedAll atomic.Bool
}

func newStation(config *Config, guard *guardLog, name string, plan *launch.Plan) (*station, error) {
	url, key, adminKey := config.EngineURL, config.EngineAPIKey, ""
	if plan != nil {
		url, key, adminKey = plan.URL(), cmp.Or(key, plan.APIKey()), plan.AdminKey()
	}
	client, err := engine.NewClient(url, key)
	if err != nil {
		return nil, err
	}
	s := &station{config: config, guard: guard, name: cmp.Or(name, defaultName(client.URL())), plan: plan, client: client, dismissed: notify.NewSignal()}
	s.log = config.Logger.With("worker", s.name)
	s.monitor = probe.New(probe.Config{
		Client: client, StatedLimit: config.MaxModelLen, StallTimeout: config.StallTimeout, Launched: plan != nil, Logger: s.log,
	})
	s.engineID = cmp.Or(config.EngineID, cluster.NewStartID())
	s.control = control.New(client.WithKey(cmp.Or(adminKey, key)), s.monitor, s.log)
	return s, nil
}

func (s *station) run(ctx context.Context) error {
	defer s.client.Close()
	address, err := cluster.ResolveAddress(ctx, s.config.ClusterHost, s.config.AdvertiseHost, s.config.Seeds, s.log)
	if ctx.Err() != nil {
		return nil
	} else if err != nil {
		return err
	}

	// The engine and its monitor outlast ctx, until the workers have drained.
	untilDrained, drained := context.WithCancel(context.WithoutCancel(ctx))
	defer drained()
	group, ctx := errgroup.WithContext(ctx)
	// Joining comes first, so that a wrong flag is told before an engine starts to load.
	crew, err := s.join(address)
	if err != nil {
		return err
	}
	group.Go(func() error {
		s.monitor.Run(untilDrained)
		return nil
	})
	group.Go(func() error {
		s.control.Run(untilDrained)
		return nil
	})
	if s.plan != nil {
		supervisor := &launch.Supervisor{
			Plan: s.plan, Observer: s.monitor, Draining: ctx.Done(),
			StartTimeout: s.config.StartTimeout, StopTimeout: s.config.StopTimeout,
			Output: os.Stderr, Prefix: s.logPrefix, APIKey: s.config.EngineAPIKey, Logger: s.log,
		}
		group.Go(func() error { return supervisor.Run(untilDrained) })
	}
	group.Go(func() error {
		defer drained()
		return s.keepCrew(ctx, address, crew)
	})
	return group.Wait()
}

// keepCrew replaces the workers whenever the number of ranks changes. It returns
// when all have left, because ctx has ended or each was told to drain.
func (s *station) keepCrew(ctx context.Context, address cluster.Address, crew []*worker) (err error) {
	var leaving sync.WaitGroup
	defer leaving.Wait()
	for len(crew) > 0 {
		select {
		case <-s.dismissed:
			crew = slices.DeleteFunc(crew, func(w *worker) bool {
				told := w.toldToDrain.Load()
				if told {
					leaving.Go(func() { w.leave("it was told to") })
				}
				return told
			})
		case <-ctx.Done():
			s.dismiss(crew, "the process is ending")
			return nil
		case <-s.monitor.Regrouped():
			s.dismiss(crew, "the engine's ranks each get a new worker")
			leaving.Wait() // they hold ports that the new ones need
			if crew, err = s.join(address); err != nil {
				return err
			}
		}
	}
	s.dismissedAll.Store(true)
	return nil
}

func (s *station) join(address cluster.Address) (crew []*worker, err error) {
	probers := s.monitor.Probers()
	for rank, prober := range probers {
		name := s.name
		if len(probers) > 1 {
			name = fmt.Sprintf("%s-rank%d", name, rank)
		}
		w := newWorker(s, name, prober)
		if err := w.join(address, rank); err != nil {
			s.dismiss(crew, "another rank cannot join")
			return nil, err
		}
		w.log.Info("listening", "gossip", w.node.Addr(), "link", w.listener.Addr().String(), "engine_url", s.client.URL().Redacted())
		crew = append(crew, w)
	}
	return crew, nil
}

func (s *station) dismiss(crew []*worker, reason string) {
	var leaving sync.WaitGroup
	for _, w := range crew {
		leaving.Go(func() { w.leave(reason) })
	}
	leaving.Wait()
}
