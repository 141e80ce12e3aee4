package engine

import (
	"context"
	"errors"
	"time"

	"flotilla/internal/metrics"
	"flotilla/internal/protocol"
)

// ErrUnpaired is wrapped in the error of a call that its Partner has failed, where the engine cannot run it alone.
var ErrUnpaired = errors.New("the worker that was to compute the prompt did not deliver it")

// ErrUnsafe is wrapped by the Health and the Send of an engine that works, and whose answers may be wrong.
var ErrUnsafe = errors.New("the engine may give wrong answers")

// Transfer is an engine's way to hand a prompt's cache to another engine, or to take one.
type Transfer struct {
	protocol.Transfer
	// Role is the only one that the engine can play, or "" if it can play any.
	Role protocol.Role
	// Prefill computes the prompt of a request that another worker's adapter gave to Partner.Prefill. An
	// answer other than 2xx is a *StatusError. Ending ctx must stop the engine's work.
	Prefill func(ctx context.Context, request Request) (Ticket, error)
	// Abandoned, if set, counts the times that the adapter has given up the engine's prefix cache.
	Abandoned func() int
	// NewWeights, if set, is told that the engine's weights may be changing. A cache on its way is then of the old ones.
	NewWeights func()
}

// TellOfNewWeights calls the NewWeights of an adapter that has it. The adapter may be nil.
func TellOfNewWeights(adapter Adapter) {
	if adapter == nil {
		return
	}
	if transfer := adapter.Traits().Transfer; transfer != nil && transfer.NewWeights != nil {
		transfer.NewWeights()
	}
}

// Ticket is a prompt that an engine has computed for another.
type Ticket struct {
	// Body goes from adapter to adapter.
	Body    []byte
	Usage   *metrics.Usage
	Figures Figures
	// Lease is how long the engine that prefilled holds the cache for the other to fetch, or 0 if that has it already.
	Lease time.Duration
	// Withdrawn is set by Partner.Prefill. It is closed if the partner no longer answers for the ticket.
	Withdrawn <-chan struct{}
}

// Partner is another worker's engine, of the same Kind and weights, that stands ready to compute a request's prompt.
// An adapter may use it from any goroutine.
type Partner interface {
	// Address is that of its Transfer.
	Address() string
	// Prefill has it compute the prompt of a request, of which the Target and the JSON travel. It waits for the
	// ticket, whose Lease stays behind. If the partner refuses the request itself, the error is a *StatusError, and otherwise it wraps ErrUnpaired.
	Prefill(ctx context.Context, request Request) (Ticket, error)
	// Settle lets the partner go. Only the first call counts, and no Prefill succeeds after it.
	Settle(protocol.Settlement)
}
