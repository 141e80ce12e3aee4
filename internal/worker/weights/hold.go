package weights

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"flotilla/internal/protocol"
)

const (
	// recheckInterval is how often an engine is measured while it has requests, if its weights
	// can be changed at its own port. An idle one is left alone: it may have been put to sleep.
	recheckInterval = 3 * time.Second
	overdue         = 10 * recheckInterval
	// patience is how long from its start a round may delay what does not depend on it.
	patience = 2 * time.Second
)

// Hold checks that the engine has the weights that the request names, and measures them if
// need be. The context that it returns ends when they change, with the cause.
func (t *Tracker) Hold(ctx context.Context, request *protocol.Request) (context.Context, error) {
	wanted, asked := request.Weights, time.Now()
	for waited := false; ; waited = true {
		t.mu.Lock()
		if t.follow(); t.base == nil {
			t.mu.Unlock()
			return nil, errors.New("its engine has not answered yet")
		}
		e := cmp.Or(t.others[request.Model], t.base)
		have, inDoubt := e.model.Weights, e.checked.IsZero()
		// What an engine of another stamp, or one that continues an answer, last measured is not enough.
		needsProof := wanted.MayMatch(have) && (have.Stamp != wanted.Stamp && inDoubt || request.Resumes && have.Measured != nil && !e.provedAt.After(asked))
		if needsProof || e.due() || t.wantsRecheck(e) {
			t.begin(e)
		}
		r := e.running
		t.mu.Unlock()

		switch {
		case needsProof && r == nil:
			return nil, errors.New("its engine's weights cannot be measured now")
		case needsProof:
			if err := r.await(ctx, roundTimeout); err != nil && !errors.Is(err, ErrUnmeasurable) {
				return nil, fmt.Errorf("its engine's weights cannot be measured now: %w", err)
			}
		case !wanted.MayMatch(have):
			return nil, errors.New("its engine has other weights than the request needs")
		case !wanted.Matches(have):
			return nil, ErrUnmeasurable
		case r != nil && !waited && (inDoubt || request.Part != nil):
			_ = r.await(ctx, patience) // a change that shows later ends the context
		default:
			return e.retired, nil
		}
	}
}

// wantsRecheck runs under t.mu. One model's turn counts for all, however many adapters there are,
// but a quiet one that has had none for long does not wait for the busy ones.
func (t *Tracker) wantsRecheck(e *entry) bool {
	age := time.Since(e.checked)
	waits := age < overdue && min(age, time.Since(t.rechecked)) < recheckInterval
	if !t.changeable(e) || e.model.Weights.Measured == nil || waits {
		return false
	}
	t.rechecked = time.Now()
	return true
}

// changeable reports whether a call at the engine's own port can give e other weights. It runs under t.mu.
func (t *Tracker) changeable(e *entry) bool {
	return e.model.Parent != "" || t.seen.Catalog.Weights.Replaceable
}

// Settle waits a little for the round that the engine's own model is in, if any.
func (t *Tracker) Settle(ctx context.Context) {
	for deadline := time.Now().Add(patience); time.Now().Before(deadline) && ctx.Err() == nil; {
		t.mu.Lock()
		var r *round
		if t.follow(); t.base != nil {
			r = t.base.running
		}
		t.mu.Unlock()
		if r == nil || errors.Is(r.await(ctx, patience), errSlow) {
			return
		}
	}
}

var errSlow = errors.New("the engine is slow to answer")

// await returns the round's error, or errSlow once the round is older than limit.
func (r *round) await(ctx context.Context, limit time.Duration) error {
	select {
	case <-r.done:
		return r.err
	case <-time.After(limit - time.Since(r.began)):
		return errSlow
	case <-ctx.Done():
		return ctx.Err()
	}
}
