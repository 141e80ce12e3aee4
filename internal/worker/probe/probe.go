// Package probe follows an engine: what it is, what it serves, whether it is
// healthy, how busy it is and whether it has stalled. A Monitor asks the engine,
// and a Prober is one worker's view: that of one data-parallel rank, or of the
// whole engine if it has only one.
package probe

import (
	"log/slog"
	"reflect"
	"sync"
	"sync/atomic"

	"flotilla/internal/protocol"
	"flotilla/internal/worker/engine"
	"flotilla/internal/worker/notify"
)

// Engine is an engine as last seen. It is never changed once published.
type Engine struct {
	State  protocol.State
	Reason string
	// Adapter and Catalog are set from the first time the engine was ready.
	Adapter engine.Adapter
	Catalog engine.Catalog
	// Starts counts the times that the engine was found anew after an absence, which
	// its cache is not taken to survive.
	Starts int
}

// Prober is safe for concurrent use.
type Prober struct {
	monitor *Monitor
	log     *slog.Logger
	current atomic.Pointer[Engine]
	// produced says that there was output since the last look for a stall.
	produced atomic.Bool
	// hurried says that an early reading of the load is wanted.
	hurried atomic.Bool
	// pace is what the last look found. It is guarded by the monitor's mu.
	pace pace

	mu       sync.Mutex // guards the rest; taken after the monitor's
	watchers map[notify.Signal]struct{}
	onLoad   func(*engine.Load)
	onDown   func()
	shared   Engine // as the monitor sees it, without this rank's stall
	calls    map[*Call]struct{}
	clock    stallClock
	stall    error // why the rank is out, until it has recovered
}

func newProber(monitor *Monitor, log *slog.Logger) *Prober {
	p := &Prober{
		monitor: monitor, log: log, onLoad: func(*engine.Load) {}, onDown: func() {},
		watchers: map[notify.Signal]struct{}{}, calls: map[*Call]struct{}{},
	}
	p.current.Store(&Engine{State: protocol.StateStarting})
	return p
}

// Engine returns the engine as last seen.
func (p *Prober) Engine() *Engine { return p.current.Load() }

// Progress notes that the engine produced output, which outweighs a failed probe
// and disproves a stall.
func (p *Prober) Progress() {
	set(&p.produced, true)
	p.monitor.progress()
}

func (m *Monitor) progress() {
	set(&m.progressed, true)
	set(&m.callFailed, false)
}

// set writes only a change, so that many streams can share the flag's cache line.
func set(flag *atomic.Bool, value bool) {
	if flag.Load() != value {
		flag.Store(value)
	}
}

// Suspect notes that a call failed, and asks for a probe now.
func (p *Prober) Suspect() {
	p.monitor.callFailed.Store(true)
	p.monitor.wake.Raise()
}

// ReportLoad gives each reading of the load to onLoad, and nil when the engine tells none.
// It calls onDown when the last reading no longer holds.
func (p *Prober) ReportLoad(onLoad func(*engine.Load), onDown func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.onLoad, p.onDown = onLoad, onDown
}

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

// show takes the monitor's view. A stall ends with the life of the engine's process.
func (p *Prober) show(shared Engine, newLife bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.shared = shared; newLife {
		p.stall, p.clock, p.pace = nil, stallClock{}, idle
		p.onDown()
	}
	p.publish()
}

// publish runs under p.mu.
func (p *Prober) publish() {
	last, next := p.Engine(), p.shared
	if p.stall != nil {
		next.State, next.Reason = protocol.StateUnhealthy, p.stall.Error()
	}
	same := next.State == last.State && next.Reason == last.Reason && reflect.DeepEqual(next.Catalog, last.Catalog)
	if same && next.Adapter == last.Adapter {
		return
	}
	if next.Starts = last.Starts; next.Adapter != last.Adapter && last.State != protocol.StateReady {
		next.Starts++
	}
	p.current.Store(&next)
	p.raiseWatchers()
	switch {
	case same:
	case next.State == protocol.StateReady:
		traits := next.Adapter.Traits()
		p.log.Info("engine is ready", "engine", traits.Name, "version", traits.Version,
			"model", next.Catalog.Models[0].ID, "max_model_len", next.Catalog.MaxModelLen)
	case next.State == protocol.StateStarting:
		p.log.Info("waiting for the engine", "reason", next.Reason)
	default:
		p.log.Warn("engine is unhealthy", "reason", next.Reason)
	}
}

// Announce raises the watchers' signals for a change that is not the engine's.
func (p *Prober) Announce() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.raiseWatchers()
}

func (p *Prober) raiseWatchers() {
	for signal := range p.watchers {
		signal.Raise()
	}
}
