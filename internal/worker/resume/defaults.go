package resume

import (
	"context"
	"errors"

	"flotilla/internal/worker/engine"
)

// checkDefaults refuses to go on if the engine adds a stateful setting of its own, or may do so.
func (p *planner) checkDefaults(ctx context.Context) error {
	switch setting, err := p.engine.HiddenDefault(ctx, p.request.Dialect, p.request.Body); {
	case errors.Is(err, engine.ErrDefaultsUnknown):
		return unsafe("%v", err)
	case setting != "":
		return hindered(setting)
	default:
		return err
	}
}
