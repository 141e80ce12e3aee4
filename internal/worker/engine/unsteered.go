package engine

import (
	"context"
	"fmt"

	"flotilla/internal/protocol"
)

// Unsteered is the Steerer of an engine without control routes. Its worker can still
// pause it, by giving it nothing more to do.
type Unsteered struct{ Name string }

// Steer implements Steerer.
func (u Unsteered) Steer(ctx context.Context, order *Order) error {
	switch {
	case order.Action == protocol.ActionResume:
		order.Note(Running)
		return nil
	case order.Action != protocol.ActionPause:
		return order.Unsupported(u.Name)
	case order.Mode() != ModeWait:
		return fmt.Errorf("%w: %s can be paused only with mode=wait", ErrUnsupported, u.Name)
	}
	err := order.AwaitIdle(ctx)
	if err == nil {
		order.Note(Paused)
	}
	return err
}

// StandsStill implements Steerer.
func (Unsteered) StandsStill(context.Context, *Order, bool) (bool, error) {
	return false, ErrUnsupported
}
