package worker

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"flotilla/cluster"
	"flotilla/worker/internal/control"
	"flotilla/worker/internal/engine"
	"flotilla/worker/internal/launch"
	"flotilla/worker/internal/notify"
	"flotilla/worker/internal/probe"
)

// station is one engine and its workers.
type station struct {
	config    *Config
	name      string
	plan      *launch.Plan // nil for an attached engine
	logPrefix string
	client    *engine.Client
	engineID  string
	monitor   *probe.Monitor
	control   *control.Controller
	dismissed notify.Signal
	log       *slog.Logger
}

func newStation(config *Config, name string, plan *launch.Plan) (*station, error) {
	url, key := config.EngineURL, config.EngineAPIKey
	if plan != nil {
		url, key = plan.URL(), cmp.Or(key, plan.APIKey())
	}
	client, err := engine.NewClient(url, key)
	if err != nil {
		return nil, err
	}
	s := &station{config: config, name: cmp.Or(name, defaultName(client.URL())), plan: plan, client: client, dismissed: notify.NewSignal()}
	s.log = config.Logger.With("worker", s.name)
	s.monitor = probe.New(probe.Config{
		Client: client, StatedLimit: config.MaxModelLen, StallTimeout: config.StallTimeout, Launched: plan != nil, Logger: s.log,
	})
	s.engineID, s.control = cmp.Or(config.EngineID, cluster.NewStartID()), control.New(client, s.monitor, s.log)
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
			Output: s.config.EngineLog, Prefix: s.logPrefix, APIKey: s.config.EngineAPIKey, Logger: s.log,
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
					leaving.Go(w.leave)
				}
				return told
			})
		case <-ctx.Done():
			s.dismiss(crew)
			return nil
		case <-s.monitor.Regrouped():
			s.dismiss(crew)
			if crew, err = s.join(address); err != nil {
				return err
			}
		}
	}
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
			s.dismiss(crew)
			return nil, err
		}
		w.log.Info("listening", "gossip", w.node.Addr(), "link", w.listener.Addr().String(), "engine_url", s.client.URL().Redacted())
		crew = append(crew, w)
	}
	return crew, nil
}

func (s *station) dismiss(crew []*worker) {
	var leaving sync.WaitGroup
	for _, w := range crew {
		leaving.Go(w.leave)
	}
	leaving.Wait()
}
