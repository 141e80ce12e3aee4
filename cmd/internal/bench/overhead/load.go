package overhead

import (
	"context"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"flotilla/cmd/internal/bench/stub"
)

const clients = 64

// load is requests from a fixed number of clients.
type load struct {
	request stub.Request
	// rate is in requests a second, evenly spaced. At 0 each client asks again at once.
	rate int
}

// offer returns how many requests were made, once all are answered. A load with a rate
// makes all that fall into the duration, however long that takes.
func (l load) offer(ctx context.Context, dial stub.Dialer, duration time.Duration) (int, error) {
	group, ctx := errgroup.WithContext(ctx)
	start := time.Now()
	var turns, answered atomic.Int64
	for range clients {
		group.Go(func() error {
			client, err := dial(ctx)
			if err != nil {
				return err
			}
			defer client.Close()
			for {
				due := time.Since(start)
				if l.rate > 0 {
					due = time.Duration(turns.Add(1)-1) * time.Second / time.Duration(l.rate)
				}
				if due >= duration {
					return nil
				}
				time.Sleep(due - time.Since(start))
				if err := client.Ask(l.request); err != nil {
					return err
				}
				answered.Add(1)
			}
		})
	}
	err := group.Wait()
	return int(answered.Load()), err
}

// crowd is streams that are open together.
type crowd struct {
	*errgroup.Group
	tokens atomic.Int64
}

// openStreams returns when each has its first token. The context ends when one fails.
func openStreams(ctx context.Context, dial stub.Dialer, count int, request stub.Request) (context.Context, *crowd) {
	group, ctx := errgroup.WithContext(ctx)
	c := &crowd{Group: group}
	// A burst of connections would overflow a listener's backlog.
	opening := make(chan struct{}, clients)
	take := func() bool {
		select {
		case opening <- struct{}{}:
			return true
		case <-ctx.Done():
			return false
		}
	}
	for i := 0; i < count && take(); i++ {
		group.Go(func() error {
			client, err := dial(ctx)
			if err != nil {
				return err
			}
			defer client.Close()
			client.OnToken = func(position int) {
				if c.tokens.Add(1); position == 0 {
					<-opening
				}
			}
			return client.Ask(request)
		})
	}
	for i := 0; i < clients && take(); i++ {
	}
	return ctx, c
}
