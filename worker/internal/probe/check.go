package probe

import (
	"context"
	"errors"
	"time"

	"flotilla/worker/internal/engine"
)

const checkTimeout = time.Second

// DownNow asks the engine at once, rather than going by the last probe. One that is
// slow to answer is not down, nor one that calls itself unhealthy while it produces.
func (p *Prober) DownNow(ctx context.Context) bool {
	adapter := p.Engine().Adapter
	if adapter == nil {
		return true
	}
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	err := adapter.Health(ctx)
	if _, answered := errors.AsType[*engine.StatusError](err); err == nil || ctx.Err() != nil || answered && p.monitor.progressed.Load() {
		return false
	}
	p.Suspect()
	return true
}
