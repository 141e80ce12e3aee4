package control

import (
	"context"
	"errors"
	"fmt"

	"flotilla/internal/protocol"
)

// llamaCpp steers llama.cpp, which can only empty its slots.
type llamaCpp struct{ plain }

func (l llamaCpp) do(ctx context.Context, c *call) error {
	if c.Action != protocol.ActionFlushCache {
		return l.plain.do(ctx, c)
	}
	props, err := c.get(ctx, "/props")
	if err != nil {
		return err
	}
	c.made = nil // the page is long, and no part of the answer
	slots, _ := props.Get("total_slots").Int()
	if slots < 1 {
		return errors.New("/props tells no total_slots")
	}
	for slot := range slots {
		if err := c.order(ctx, fmt.Sprintf("/slots/%d?action=erase", slot), nil, flushed); err != nil {
			return err
		}
	}
	return nil
}
