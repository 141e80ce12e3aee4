// Package probe follows an engine: what it is, what it serves, whether it is
// healthy and how busy it is.
package probe

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"flotilla/protocol"
	"flotilla/worker/internal/engine"
	"flotilla/worker/internal/notify"
)

const (
	readyInterval   = time.Second
	waitingInterval = 250 * time.Millisecond
	roundTimeout    = 10 * time.Second
	// maxFailures is how many probes in a row must fail before an engine that
	// still accepts connections is unhealthy.
	maxFailures = 3
)

// Engine is an engine as last seen. It is never changed once published.
type Engine struct {
	State  protocol.State
	Reason string
	// Adapter and Catalog are set from the first time the engine was ready.
	Adapter engine.Adapter
	Catalog engine.Catalog
}

// Prober follows one engine.
type Prober struct {
	client      *engine.Client
	statedLimit int
	onLoad      func(*protocol.EngineLoad)
	log         *slog.Logger

	current    atomic.Pointer[Engine]
	progressed atomic.Bool
	suspected  notify.Signal
	failures   int // owned by Run

	mu       sync.Mutex
	watchers map[notify.Signal]struct{}
}

// New returns a prober that gives each reading of the load to onLoad.
func New(client *engine.Client, statedLimit int, onLoad func(*protocol.EngineLoad), log *slog.Logger) *Prober {
	p := &Prober{client: client, statedLimit: statedLimit, onLoad: onLoad, log: log, suspected: notify.NewSignal(), watchers: map[notify.Signal]struct{}{}}
	p.current.Store(&Engine{State: protocol.StateStarting})
	return p
}

// Engine returns the engine as last seen.
func (p *Prober) Engine() *Engine { return p.current.Load() }

// Progress notes that the engine produced output, which outweighs a failed probe.
func (p *Prober) Progress() {
	if !p.progressed.Load() {
		p.progressed.Store(true)
	}
}

// Suspect asks for a probe now.
func (p *Prober) Suspect() { p.suspected.Raise() }

// Watch raises signal whenever Engine has changed, until stop is called.
func (p *Prober) Watch(signal notify.Signal) (stop func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.watchers[signal] = struct{}{}
	return func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.watchers, signal)
	}
}

// Run probes until ctx ends.
func (p *Prober) Run(ctx context.Context) {
	for {
		seen, err := p.look(ctx)
		if ctx.Err() != nil {
			return
		}
		p.publish(p.judge(seen, err))
		interval := readyInterval
		if p.Engine().State != protocol.StateReady {
			interval = waitingInterval
		}
		select {
		case <-ctx.Done():
			return
		case <-p.suspected:
		case <-time.After(interval):
		}
	}
}

// look asks the engine about itself. One that was not ready, or that serves
// something else now, may have restarted, so it is detected anew.
func (p *Prober) look(ctx context.Context) (seen Engine, err error) {
	ctx, cancel := context.WithTimeout(ctx, roundTimeout)
	defer cancel()
	last := p.Engine()
	if last.State == protocol.StateReady {
		seen, err = p.ask(ctx, last.Adapter)
		if err != nil || seen.Catalog.MaxModelLen == last.Catalog.MaxModelLen && seen.Catalog.Models[0] == last.Catalog.Models[0] {
			return seen, err
		}
	}
	adapter, err := engine.Detect(ctx, p.client, p.statedLimit)
	if err != nil {
		return Engine{}, err
	}
	return p.ask(ctx, adapter)
}

func (p *Prober) ask(ctx context.Context, adapter engine.Adapter) (Engine, error) {
	if err := adapter.Health(ctx); err != nil {
		return Engine{}, err
	}
	catalog, err := adapter.Catalog(ctx)
	if err != nil {
		return Engine{}, err
	}
	// An engine can serve without telling its load.
	load, err := adapter.Load(ctx)
	if err != nil {
		p.log.Debug("cannot read the engine's load", "error", err)
	}
	if load == nil {
		p.onLoad(nil)
	} else {
		p.onLoad(&load.EngineLoad)
	}
	return Engine{State: protocol.StateReady, Adapter: adapter, Catalog: catalog}, nil
}

// judge decides what a probe's result means for the engine's state.
func (p *Prober) judge(seen Engine, err error) Engine {
	progressed := p.progressed.Swap(false)
	if err == nil {
		p.failures = 0
		return seen
	}
	next := *p.Engine()
	if p.failures++; progressed {
		p.failures = 0
	}
	certain := engine.IsUnreachable(err) || errors.Is(err, engine.ErrKeyRefused)
	if next.State == protocol.StateReady {
		if !certain && p.failures < maxFailures {
			return next
		}
		next.State = protocol.StateUnhealthy
		p.onLoad(nil)
	}
	next.Reason = err.Error()
	if engine.IsUnreachable(err) {
		next.Reason = "nothing answers at " + p.client.URL().Redacted()
	}
	return next
}

func (p *Prober) publish(next Engine) {
	last := p.Engine()
	if next.State == last.State && next.Reason == last.Reason && next.Adapter == last.Adapter && next.Catalog.WeightsVersion == last.Catalog.WeightsVersion && slices.Equal(next.Catalog.Models, last.Catalog.Models) {
		return
	}
	p.current.Store(&next)
	switch next.State {
	case protocol.StateReady:
		traits := next.Adapter.Traits()
		p.log.Info("engine is ready", "engine", traits.Name, "version", traits.Version,
			"model", next.Catalog.Models[0].ID, "max_model_len", next.Catalog.MaxModelLen)
	case protocol.StateStarting:
		p.log.Info("waiting for the engine", "reason", next.Reason)
	default:
		p.log.Warn("engine is unhealthy", "reason", next.Reason)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	for signal := range p.watchers {
		signal.Raise()
	}
}
