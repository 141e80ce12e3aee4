package llamacpp

import (
	"context"
	"errors"
	"fmt"

	"flotilla/internal/protocol"
	"flotilla/internal/worker/engine"
)

// Control steers llama.cpp, which can only empty its slots.
type Control struct{ engine.Unsteered }

func (Control) Steer(ctx context.Context, c *engine.Order) error {
	if c.Action != protocol.ActionFlushCache {
		return engine.Unsteered{Name: "llama.cpp"}.Steer(ctx, c)
	}
	props, err := c.Get(ctx, "/props")
	if err != nil {
		return err
	}
	c.Calls = nil // the page is long, and no part of the answer
	slots, _ := props.Get("total_slots").Int()
	if slots < 1 {
		return errors.New("/props tells no total_slots")
	}
	for slot := range slots {
		if err := c.Post(ctx, fmt.Sprintf("/slots/%d?action=erase", slot), nil, engine.Flushed); err != nil {
			return err
		}
	}
	return nil
}

// Steer also puts the RAM cache out of reach after a flush, since no route empties that.
func (l *adapter) Steer(ctx context.Context, order *engine.Order) error {
	err := l.Control.Steer(ctx, order)
	if err == nil && order.Action == protocol.ActionFlushCache {
		l.slots.keepApart()
	}
	return err
}
