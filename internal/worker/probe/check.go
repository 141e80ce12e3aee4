package probe

import (
	"context"
	"errors"

	"flotilla/internal/worker/engine"
)

// DownNow asks the engine at once, rather than going by the last probe. One that is
// slow to answer is not down, nor one that calls itself unhealthy while it produces.
func (p *Prober) DownNow(ctx context.Context) bool {
	adapter := p.Engine().Adapter
	if adapter == nil {
		return true
	}
	err := engine.WhyDown(ctx, adapter)
	if _, answered := errors.AsType[*engine.StatusError](err); err == nil || answered && p.monitor.progressed.Load() {
		return false
	}
	p.Suspect()
	return true
}
