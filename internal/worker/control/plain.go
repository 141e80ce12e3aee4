package control

import (
	"context"
	"fmt"

	"flotilla/internal/protocol"
)

// plain is an engine without control routes. Its worker can still pause it, by
// giving it nothing more to do.
type plain struct{ name string }

func (p plain) do(ctx context.Context, c *call) error {
	switch {
	case c.Action == protocol.ActionResume:
		c.change(running)
		return nil
	case c.Action != protocol.ActionPause:
		return c.unsupported(p.name)
	case c.mode() != modeWait:
		return fmt.Errorf("%w: %s can be paused only with mode=wait", errUnsupported, p.name)
	}
	err := c.awaitIdle(ctx)
	if err == nil {
		c.change(paused)
	}
	return err
}

func (plain) standsStill(context.Context, *call, bool) (bool, error) { return false, errUnsupported }
