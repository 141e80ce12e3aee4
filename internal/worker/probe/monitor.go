package probe

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"flotilla/internal/protocol"
	"flotilla/internal/worker/engine"
	"flotilla/internal/worker/engine/known"
	"flotilla/internal/worker/notify"
)

const (
	readyInterval   = time.Second
	waitingInterval = 250 * time.Millisecond
	// misfitInterval is for an engine that does not fit the worker's role. Each look at it is a whole detection.
	misfitInterval = 3 * time.Second
	// hurriedInterval gives an engine time to begin what it has just been sent.
	hurriedInterval = 100 * time.Millisecond
	roundTimeout    = 10 * time.Second
	// maxFailures is how many probes in a row must fail, with no progress between
	// them, before an engine that still accepts connections is unhealthy.
	maxFailures = 3
)

// Config holds a monitor's settings.
type Config struct {
	Client       *engine.Client
	StatedLimit  int           // the worker's --max-model-len, or 0
	StallTimeout time.Duration // 0 for none
	// Launched says that Started and Stopped tell when there is an engine to ask.
	Launched bool
	Logger   *slog.Logger
}

// Monitor follows one engine. It costs the engine the same for any number of ranks.
type Monitor struct {
	config  Config
	wake    notify.Signal // asks for a probe now
	hurry   notify.Signal // asks for a reading of the load soon
	regroup notify.Signal
	excuse  func() bool // nil for never

	progressed atomic.Bool // since the last probe
	callFailed atomic.Bool // since the last output
	doubted    atomic.Bool // the engine may have restarted since it was detected

	mu       sync.Mutex // guards the rest
	view     view
	probers  []*Prober
	failures int
	readyAt  time.Time // when the engine was last seen ready
	life     *life     // nil for an attached engine

	nextProbe chan struct{} // is closed when the next probe has ended

	toldOfShortage time.Time
}

// view is what all ranks have in common, and an adapter for each.
type view struct {
	Engine
	ranks []engine.Adapter
}

// New returns a monitor with one prober, as ranks are not known until the engine answers.
func New(config Config) *Monitor {
	m := &Monitor{config: config, wake: notify.NewSignal(), hurry: notify.NewSignal(), regroup: notify.NewSignal(), nextProbe: make(chan struct{})}
	m.view.State, m.probers = protocol.StateStarting, []*Prober{newProber(m, config.Logger)}
	if config.Launched {
		m.life = &life{over: true}
	}
	return m
}

// Probers returns a prober for each rank. When their number changes all are
// replaced, the old ones are never ready again, and Regrouped is raised.
func (m *Monitor) Probers() []*Prober {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.probers
}

// Regrouped is meant for one reader.
func (m *Monitor) Regrouped() <-chan struct{} { return m.regroup }

// ExcuseWhile makes the monitor expect neither progress nor passed probes while
// excused returns true. An engine that refuses connections is unhealthy all the
// same. It is called before Run, with a function that takes no lock.
func (m *Monitor) ExcuseWhile(excused func() bool) { m.excuse = excused }

func (m *Monitor) excused() bool { return m.excuse != nil && m.excuse() }

// ProbeSoon asks for a probe now.
func (m *Monitor) ProbeSoon() { m.wake.Raise() }

// Run probes until ctx ends.
func (m *Monitor) Run(ctx context.Context) {
	var tasks sync.WaitGroup
	defer tasks.Wait()
	// The load has a loop of its own, because a /health that hangs must not hide progress.
	tasks.Go(func() { m.followLoad(ctx, &tasks) })
	if !m.config.Launched {
		tasks.Go(func() { m.watchForRestarts(ctx) })
	}
	for pause(ctx, m.probe(ctx), m.wake) {
	}
}

// pause reports whether to go on.
func pause(ctx context.Context, duration time.Duration, wake <-chan struct{}) bool {
	select {
	case <-ctx.Done():
	case <-wake:
	case <-time.After(duration):
	}
	return ctx.Err() == nil
}

func (m *Monitor) snapshot() (view, *life) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.life != nil && m.life.over {
		return view{}, m.life
	}
	return m.view, m.life
}

// probe returns how long to wait for the next one.
func (m *Monitor) probe(ctx context.Context) time.Duration {
	defer close(m.beginProbe())
	last, life := m.snapshot()
	if last.State == "" {
		return readyInterval
	}
	seen, err := m.look(ctx, last)

	m.mu.Lock()
	defer m.mu.Unlock()
	if ctx.Err() != nil || life != m.life {
		return waitingInterval
	}
	m.show(m.judge(seen, err), false)
	if life != nil {
		m.tellSupervisor(err)
	}
	if errors.As(err, &roleError{}) {
		return misfitInterval
	}
	if m.view.State != protocol.StateReady || err != nil && m.callFailed.Load() {
		return waitingInterval
	}
	return readyInterval
}

// look asks the engine about itself, and detects it anew if it may have restarted or changed.
func (m *Monitor) look(ctx context.Context, last view) (seen view, err error) {
	ctx, cancel := context.WithTimeout(ctx, roundTimeout)
	defer cancel()
	defer func() {
		if err != nil {
			m.doubted.Store(true)
		}
	}()
	if doubted := m.doubted.Swap(false); last.State == protocol.StateReady {
		seen = last
		if seen.Catalog, err = ask(ctx, last.Adapter); err != nil {
			return view{}, err
		}
		same := seen.Catalog.MaxModelLen == last.Catalog.MaxModelLen && seen.Catalog.Models[0].ID == last.Catalog.Models[0].ID
		// The adapters of ranks learn the models only as they are detected.
		if same && !doubted && (len(last.ranks) == 1 || slices.Equal(seen.Catalog.Models, last.Catalog.Models)) {
			return seen, nil
		}
	}
	seen = view{Engine: Engine{State: protocol.StateReady}}
	if seen.Adapter, err = engine.Detect(ctx, m.config.Client, m.config.StatedLimit, known.Kinds...); err != nil {
		return view{}, err
	}
	if err := checkRole(m.config.Client.Role(), seen.Adapter.Traits()); err != nil {
		return view{}, roleError{err}
	}
	if seen.Catalog, err = ask(ctx, seen.Adapter); err != nil {
		return view{}, err
	}
	seen.ranks, err = m.detectRanks(ctx, seen.Adapter)
	return seen, err
}

func ask(ctx context.Context, adapter engine.Adapter) (engine.Catalog, error) {
	if err := adapter.Health(ctx); err != nil {
		return engine.Catalog{}, err
	}
	return adapter.Catalog(ctx)
}

func (m *Monitor) detectRanks(ctx context.Context, whole engine.Adapter) ([]engine.Adapter, error) {
	count := whole.Traits().Ranks
	if count <= 1 {
		return []engine.Adapter{whole}, nil
	}
	ranks, failures := make([]engine.Adapter, count), make([]error, count)
	var detecting sync.WaitGroup
	for rank := range count {
		detecting.Go(func() {
			ranks[rank], failures[rank] = engine.Detect(ctx, m.config.Client.ForRank(rank), m.config.StatedLimit, known.Kinds...)
		})
	}
	detecting.Wait()
	return ranks, cmp.Or(failures...)
}

// judge decides what a probe's result means for the engine's state.
func (m *Monitor) judge(seen view, err error) view {
	progressed := m.progressed.Swap(false) || m.excused()
	if resource := engine.Shortage(err); resource != "" {
		if time.Since(m.toldOfShortage) > time.Minute {
			m.toldOfShortage = time.Now()
			m.config.Logger.Warn("the worker cannot reach its engine, because it has run out of a resource", "resource", resource)
		}
		return m.view
	}
	if err == nil {
		m.failures = 0
		m.callFailed.Store(false)
		return seen
	}
	next := m.view
	if m.failures++; progressed {
		m.failures = 0
	}
	certain := engine.IsUnreachable(err) || errors.Is(err, engine.ErrKeyRefused) || errors.Is(err, engine.ErrUnsafe) || errors.As(err, &roleError{})
	if next.State == protocol.StateReady {
		if !certain && m.failures < maxFailures {
			return next
		}
		next.State = protocol.StateUnhealthy
	}
	switch {
	case !engine.IsUnreachable(err):
		next.Reason = err.Error()
	case m.life == nil || next.Reason == "": // else how the last process ended says more
		next.Reason = "nothing answers at " + m.config.Client.URL().String()
	}
	return next
}

// show runs under m.mu.
func (m *Monitor) show(next view, newLife bool) {
	if next.State == protocol.StateReady {
		m.readyAt = time.Now()
	}
	if count := len(next.ranks); count > 0 && count != len(m.probers) {
		for _, old := range m.probers {
			if seen := *old.Engine(); seen.State == protocol.StateReady {
				seen.State, seen.Reason = protocol.StateUnhealthy, fmt.Sprintf("the number of ranks is now %d", count)
				old.show(seen, true)
			}
		}
		m.probers = make([]*Prober, count)
		for rank := range count {
			log := m.config.Logger
			if count > 1 {
				log = log.With("rank", rank)
			}
			m.probers[rank] = newProber(m, log)
		}
		m.regroup.Raise()
	}
	m.view = next
	for rank, prober := range m.probers {
		shared := next.Engine
		if next.ranks != nil {
			shared.Adapter = next.ranks[rank]
		}
		prober.show(shared, newLife)
	}
}
