package weights

import (
	"context"
	"errors"
	"slices"
	"time"

	"flotilla/internal/protocol"
	"flotilla/internal/worker/engine"
)

// roundTimeout is long, because the requests of a round wait in the engine's queue like any other.
const roundTimeout = time.Minute

var (
	errStandsStill = errors.New("the engine is paused")
	errOutdated    = errors.New("the engine has other weights than when it was last asked")
)

// round is one measuring of an entry.
type round struct {
	began  time.Time
	cancel context.CancelFunc
	done   chan struct{}
	err    error // may be read once done is closed
}

// begin starts a round, unless one is running or the engine cannot generate now. It runs under t.mu.
func (t *Tracker) begin(e *entry) {
	if e.running != nil {
		return
	}
	adapter := t.usableAdapter()
	if adapter == nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), roundTimeout)
	r := &round{began: time.Now(), cancel: cancel, done: make(chan struct{})}
	e.running = r
	g, model, expected := gauge{adapter: adapter, told: t.seen.Catalog.Weights, model: e.model.ID, atOnce: len(prompts)}, e.model, t.origin
	if model.Weights.Measured == nil && e.failed.IsZero() {
		g.atOnce = 1
	}
	if !e.checked.IsZero() {
		g.known = model.Weights.Measured
	}
	identify := t.identifier(e)
	t.rounds.Go(func() {
		defer close(r.done)
		defer cancel()
		var measured *protocol.Measurement
		if measured, r.err = t.measure(ctx, g, model, expected); r.err == nil {
			measured.Checkpoint = identify(ctx)
		}

		t.mu.Lock()
		defer t.mu.Unlock()
		if t.follow(); e.running != r {
			r.err = errOutdated
			return
		}
		if e.running = nil; r.err == nil {
			e.provedAt = r.began
		}
		t.take(e, measured, r.err)
	})
}

// interrupt gives up the entry's round, if it has one.
func (e *entry) interrupt() {
	if e.running != nil {
		e.running.cancel()
		e.running = nil
	}
}

// measure asks the engine itself what the monitor and the controller know only as of a
// second ago: a request can kill an engine that is asleep.
func (t *Tracker) measure(ctx context.Context, g gauge, model protocol.Model, expected origin) (*protocol.Measurement, error) {
	if t.control.StandsStill(ctx, g.adapter) {
		return nil, errStandsStill
	}
	measured, err := g.measure(ctx)
	if err != nil {
		return nil, err
	}
	catalog, err := g.adapter.Catalog(ctx)
	if err != nil {
		return nil, err
	}
	if describes(catalog, model, expected) {
		return measured, nil
	}
	// The round is interrupted as soon as the monitor has seen the same.
	t.monitor.ProbeSoon()
	select {
	case <-ctx.Done():
	case <-time.After(patience):
	}
	return nil, errOutdated
}

func describes(catalog engine.Catalog, model protocol.Model, expected origin) bool {
	listed := slices.ContainsFunc(catalog.Models, func(m protocol.Model) bool { return m.ID == model.ID && (m.Parent == "" || m.Root == model.Root) })
	return listed && catalog.WeightsVersion == expected.name && catalog.Weights.Version == expected.declared && catalog.Weights.Edition == expected.edition
}

// take notes the result of a round. It runs under t.mu.
func (t *Tracker) take(e *entry, measured *protocol.Measurement, err error) {
	last, next := e.model.Weights, *e.model.Weights
	next.Measured = measured
	changed := e == t.base && !t.started.IsZero()
	if changed {
		t.started = time.Time{}
	}
	switch {
	case err != nil && !errors.Is(err, ErrUnmeasurable):
		if e.failed.IsZero() && !errors.Is(err, errOutdated) && !errors.Is(err, errStandsStill) {
			t.log.Warn("cannot measure the weights; until that works, no answer moves to or from this engine", "model", e.model.ID, "error", err)
		}
		e.failed = time.Now()
	case last.Measured == nil:
		e.model.Weights, e.checked, changed = &next, time.Now(), true
	case measured != nil && len(last.Differences(&next)) == 0:
		if e.checked = time.Now(); t.changeable(e) && !last.Proves(&next) {
			t.drift(e, &next)
			changed = true
		}
	default:
		t.log.Warn("the weights have changed", "model", e.model.ID, "different", last.Differences(&next))
		t.replace(e, measured)
		changed = true
	}
	if changed {
		t.publish()
	}
}

// drift is for figures that have moved no more than a busy GPU moves them, but as much as a small update would.
// The engine goes on with all that it has begun, but none of that may continue elsewhere.
func (t *Tracker) drift(e *entry, next *protocol.Weights) {
	if !e.drifted {
		t.log.Warn("the weights measure a little differently each time, and can be replaced at the engine's own port, so cut streams may end with an error; "+
			"if they are updated only through the router or with a new version, say so with --weights-version", "model", e.model.ID)
	}
	e.retire(errDrifted)
	e.retired, e.retire = context.WithCancelCause(context.Background())
	e.model.Weights, e.drifted = next, true
}

// replace gives weights that measure differently a new entry.
func (t *Tracker) replace(e *entry, measured *protocol.Measurement) {
	cause := ErrChangedUnannounced
	if e.checked.IsZero() {
		cause = errUpdated // as after a pause
	}
	if e == t.base {
		t.renew(cause)
		e = t.base
	} else {
		e.end(cause)
		e = t.newEntry(e.model)
		t.others[e.model.ID] = e
	}
	e.model.Weights.Measured, e.checked = measured, time.Now()
}
