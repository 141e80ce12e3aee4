// Package control steers an engine for a training loop, and knows whether it has
// been made to stand still.
package control

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"flotilla/internal/protocol"
	"flotilla/internal/worker/engine"
	"flotilla/internal/worker/probe"
)

// State is what has been done to an engine. It is never changed once published.
type State struct {
	// Flushes counts the times that the engine's cache was emptied.
	Flushes int
	// UpdatesBegun and UpdatesEnded count the calls that may have changed the weights, and
	// LastUpdate describes the last as far as all engines that get it are told the same.
	UpdatesBegun, UpdatesEnded int
	LastUpdate                 string

	incomplete bool // it has a part of new weights
	pausing    int  // calls under way that will pause it
	paused     bool
	keeps      bool // its pause holds the requests that it had
	found      bool // it was found standing still, so it may be asleep too
	// The parts of its memory that it has given up.
	withoutWeights, withoutCache bool
}

// Pause is set from the moment a pause is asked for, so that no request slips in behind it.
func (s *State) Pause() protocol.Pause {
	switch {
	case s.asleep():
		return protocol.Asleep
	case s.paused, s.pausing > 0:
		return protocol.Paused
	}
	return ""
}

// MayRun reports whether the engine can be given a request that no client has asked for.
func (s *State) MayRun() bool {
	return s.Pause() == "" && !s.incomplete && s.UpdatesBegun == s.UpdatesEnded
}

// MaySleep reports whether the engine is asleep, or stands still for a reason that its worker does not know.
func (s *State) MaySleep() bool { return s.asleep() || s.found }

// HoldsRequests reports whether the requests that the engine has may have to wait for a resume.
func (s *State) HoldsRequests() bool { return s.keeps || s.found }

func (s *State) asleep() bool { return s.withoutWeights || s.withoutCache }

func (s *State) apply(effect engine.Effect) {
	switch effect {
	case engine.Paused:
		s.paused = true
	case engine.Running:
		running(s)
	case engine.Flushed:
		s.Flushes++
	case engine.Offloaded:
		s.withoutWeights, s.withoutCache = true, true
	case engine.WeightsWoken:
		s.withoutWeights = false
	case engine.CacheWoken:
		s.withoutCache = false
	case engine.Updating:
		s.UpdatesBegun++
	case engine.Incomplete, engine.Complete:
		s.incomplete = effect == engine.Incomplete
	}
}

func running(s *State) {
	s.paused, s.keeps, s.found, s.withoutWeights, s.withoutCache, s.incomplete = false, false, false, false, false, false
}

// Controller steers one engine, with all its ranks. It is safe for concurrent use.
type Controller struct {
	client  *engine.Client
	monitor *probe.Monitor
	log     *slog.Logger
	state   atomic.Pointer[State]
	awaited atomic.Int64 // calls that somebody waits for
	resumes atomic.Int64 // calls ever to resume or wake up
	memory  sync.Mutex   // see engine.Keeper
	aborts  aborts

	mu     sync.Mutex // guards the rest, and each change of state
	life   life       // that state is about
	mute   life       // in which the engine has turned out not to tell whether it stands still
	active int        // calls under way
	begun  int        // calls ever
	loans  map[*Loan]struct{}
	// reclaiming counts the calls under way that may empty the cache.
	reclaiming int
}

// life tells one stretch of an engine's health from the next.
type life struct {
	prober *probe.Prober
	starts int
}

// New returns a controller. It tells the monitor when to
// expect no sign of life, so the monitor must not be running yet.
func New(client *engine.Client, monitor *probe.Monitor, log *slog.Logger) *Controller {
	c := &Controller{client: client, monitor: monitor, log: log, loans: map[*Loan]struct{}{}}
	c.state.Store(&State{})
	monitor.ExcuseWhile(func() bool { return c.State().Pause() != "" || c.awaited.Load() > 0 })
	return c
}

// State returns the current state. The monitor's probers announce each change.
func (c *Controller) State() *State { return c.state.Load() }

// Do has no time limit, and ctx should outlast its caller: the engine would finish the call
// anyway, and its effect has to be known. Until awaited ends, the engine need show no sign of life.
// Calls may overlap, since one may be what another waits for: an abort ends a pause that waits for requests.
func (c *Controller) Do(ctx, awaited context.Context, order protocol.Control, body []byte) *protocol.ControlResult {
	c.awaited.Add(1)
	leave := sync.OnceFunc(func() { c.awaited.Add(-1) })
	defer leave()
	defer context.AfterFunc(awaited, leave)()
	call := c.newCall(order, body)
	c.mu.Lock()
	adapter := c.currentEngine().Adapter
	c.active, c.begun = c.active+1, c.begun+1
	c.mu.Unlock()
	defer func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.active--
	}()

	defer c.reclaim(ctx, order.Action)()
	began, err := time.Now(), errors.New("the engine has not answered its worker yet")
	if adapter != nil {
		err = call.run(ctx, adapter)
	}
	c.monitor.ProbeSoon() // for the version of the weights
	result := &protocol.ControlResult{Outcome: protocol.ControlDone, Calls: call.order.Calls}
	if err == nil {
		c.log.Info("steered the engine", "action", call.Action, "duration_ms", time.Since(began).Milliseconds())
		return result
	}
	if result.Outcome, result.Error = protocol.ControlFailed, err.Error(); errors.Is(err, engine.ErrUnsupported) {
		result.Outcome = protocol.ControlUnsupported
	}
	c.log.Warn("cannot steer the engine", "action", call.Action, "error", err)
	return result
}

func (c *Controller) change(effects ...func(*State)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.publish(effects...)
}

// publish runs under c.mu.
func (c *Controller) publish(effects ...func(*State)) {
	next := *c.State()
	for _, effect := range effects {
		effect(&next)
	}
	if next == *c.State() {
		return
	}
	last := c.state.Swap(&next)
	for _, prober := range c.monitor.Probers() {
		if next.UpdatesBegun != last.UpdatesBegun || next.UpdatesEnded != last.UpdatesEnded {
			engine.TellOfNewWeights(prober.Engine().Adapter)
		}
		prober.Announce()
	}
}

// Forgiving returns the adapter with a Health that takes no offence at a pause.
// SGLang calls itself not ready then, and the requests that its pause aborts would
// pass for the victims of a shutdown.
func (c *Controller) Forgiving(adapter engine.Adapter) engine.Adapter { return forgiving{adapter, c} }

type forgiving struct {
	engine.Adapter
	controller *Controller
}

func (f forgiving) Health(ctx context.Context) error {
	wasPaused := f.controller.State().Pause() != ""
	err := f.Adapter.Health(ctx)
	if _, answered := errors.AsType[*engine.StatusError](err); answered && (wasPaused || f.controller.State().Pause() != "") {
		return nil
	}
	return err
}
