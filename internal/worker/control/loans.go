package control

import (
	"context"
	"maps"
	"slices"
	"time"

	"flotilla/internal/protocol"
)

// Loan is a part of the engine's cache that another engine is to fetch.
type Loan struct {
	// Recalled ends when an order waits for the loan.
	Recalled context.Context

	recall     context.CancelFunc
	ended      chan struct{}
	controller *Controller
}

// Lend returns nil while an order may empty the cache.
func (c *Controller) Lend() *Loan {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.reclaiming > 0 {
		return nil
	}
	loan := &Loan{ended: make(chan struct{}), controller: c}
	loan.Recalled, loan.recall = context.WithCancel(context.Background())
	c.loans[loan] = struct{}{}
	return loan
}

// End is called once.
func (l *Loan) End() {
	l.controller.mu.Lock()
	defer l.controller.mu.Unlock()
	delete(l.controller.loans, l)
	close(l.ended)
}

// shortPatience is how long a pause or a flush waits for loans. A sleep waits for all. An engine
// never empties blocks that it has lent, so either wait only spares an error.
const shortPatience = 2 * time.Second

// reclaim waits for the loans if the action may empty the cache, and makes no more until done is called.
func (c *Controller) reclaim(ctx context.Context, action protocol.Action) (done func()) {
	var patience <-chan time.Time
	switch action {
	case protocol.ActionSleep:
	case protocol.ActionPause, protocol.ActionFlushCache:
		patience = time.After(shortPatience)
	default:
		return func() {}
	}
	c.mu.Lock()
	c.reclaiming++
	loans := slices.Collect(maps.Keys(c.loans))
	c.mu.Unlock()
	for _, loan := range loans {
		loan.recall()
	}
	done = func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.reclaiming--
	}
	for _, loan := range loans {
		select {
		case <-loan.ended:
		case <-patience:
			return done
		case <-ctx.Done():
			return done
		}
	}
	return done
}
