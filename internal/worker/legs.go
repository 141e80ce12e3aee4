package worker

import (
	"context"
	"net/http"
	"sync"
	"time"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/link"
	"flotilla/internal/worker/engine"
	"flotilla/internal/worker/ledger"
	"flotilla/internal/worker/notify"
	"flotilla/internal/worker/probe"
	"flotilla/internal/worker/relay"
)

// A transfer that takes this long makes the worker that prefilled ask its engine for a sign of life, and wait this long for one.
const slowTransfer, signOfLife = 2 * time.Second, 3 * time.Second

// transferOf returns nil unless the worker can serve a leg of a split request.
func (w *worker) transferOf(seen *probe.Engine) *engine.Transfer {
	if w.config.Role == "" || seen.Adapter == nil {
		return nil
	}
	return seen.Adapter.Traits().Transfer
}

// listen reads the rest of a call's stream, whose earlier messages are then no longer valid. It gives those of one kind to hear.
func (w *worker) listen(stream *link.Stream, held *heldCall, kind protocol.Kind, hear func(data []byte) error) {
	stream.Reserve = nil // it may outlast the call's share of the memory
	lost := make(chan error, 1)
	held.lost = lost
	go func() {
		for {
			got, data, err := stream.Receive()
			if err != nil || got == protocol.KindLost {
				lost <- err
				return
			}
			if got != kind {
				continue
			}
			if err := hear(data); err != nil {
				w.guard.malformed.Inc()
				w.log.Warn("dropped a call for a malformed message", "error", err)
				stream.Close()
			}
		}
	}()
}

// pair gives a call the partner that computes its prompt. While it waits for that, its own engine owes it nothing.
func (w *worker) pair(stream *link.Stream, call *relay.Call, held *heldCall, watch *probe.Call, entry *ledger.Entry) *partner {
	p := &partner{address: call.Request.Partner.Address, write: stream.Send, onWait: func(waits bool) {
		entry.SetAway(waits)
		// An engine that cannot serve alone holds the request meanwhile, and its partner waits for it in turn.
		watch.SetAway(waits && call.Adapter.Traits().Transfer.Alone)
	}}
	w.listen(stream, held, protocol.KindTicket, p.hear)
	if transfer := call.Adapter.Traits().Transfer; w.config.Role != "" && transfer != nil && transfer.Kind == call.Request.Partner.Kind {
		call.Partner = p
	}
	return p
}

// prefill computes a call's prompt for another worker, and holds the call while that one fetches the cache.
// It calls onTicket when the engine has nothing more to compute.
func (w *worker) prefill(stream *link.Stream, call *relay.Call, held *heldCall, onTicket func()) func(context.Context, []byte) *protocol.End {
	settled := make(chan struct{})
	settle := sync.OnceFunc(func() { close(settled) })
	w.listen(stream, held, protocol.KindSettlement, func([]byte) error {
		settle()
		return nil
	})
	return func(ctx context.Context, body []byte) *protocol.End {
		transfer := call.Adapter.Traits().Transfer
		if w.config.Role == "" || transfer == nil {
			return relay.Decline("it cannot compute a prompt for another worker")
		}
		computing, stop := context.WithCancel(ctx)
		defer stop()
		endLoan := func() {}
		if transfer.Alone { // any other hands the cache over within its own call
			loan := w.control.Lend()
			if loan == nil {
				return relay.Decline("its engine's cache is being emptied")
			}
			endLoan = loan.End
			defer context.AfterFunc(loan.Recalled, stop)()
		} else {
			go w.stopOnceUnhealthy(computing, stop)
		}
		end, lease := call.Prefill(computing, body)
		if end.Outcome != protocol.OutcomeServed {
			if endLoan(); computing.Err() != nil {
				return relay.Decline("the prefill was called off")
			}
			return end
		}
		var lapsed <-chan time.Time
		if lease > 0 {
			lapsed = time.After(lease)
		}
		_ = call.Send(protocol.KindTicket, (&protocol.Ticket{End: end}).Encode()) // if it fails, ctx ends
		onTicket()
		go func() { // without a settlement the other engine may still fetch the cache, even after the call
			select {
			case <-settled:
			case <-time.After(lease):
			}
			endLoan()
		}()
		held.ticket = &protocol.End{Outcome: end.Outcome, Status: end.Status, Report: end.Report}
		return awaitFetch(ctx, call.Adapter, settled, lapsed)
	}
}

// stopOnceUnhealthy keeps a call with which another engine waits from lasting until the stall timeout. It returns when ctx ends.
func (w *worker) stopOnceUnhealthy(ctx context.Context, stop func()) {
	changed := notify.NewSignal()
	defer w.prober.Watch(changed)()
	for w.prober.Engine().State == protocol.StateReady {
		select {
		case <-changed:
		case <-ctx.Done():
			return
		}
	}
	stop()
}

// awaitFetch returns the end of a call that has sent its ticket. Unless it is served, that withdraws the ticket.
func awaitFetch(ctx context.Context, adapter engine.Adapter, settled <-chan struct{}, lapsed <-chan time.Time) *protocol.End {
	for {
		select {
		case <-settled:
			return &protocol.End{Outcome: protocol.OutcomeServed, Status: http.StatusOK}
		case <-ctx.Done():
			return relay.Decline("the prefill was called off")
		case <-lapsed:
			return relay.Decline("the ticket has lapsed")
		case <-time.After(slowTransfer):
		}
		asking, stop := context.WithTimeout(ctx, signOfLife)
		err := adapter.Health(asking)
		if stop(); err != nil && ctx.Err() == nil && !isClosed(settled) && engine.Shortage(err) == "" {
			return relay.Decline("its engine has stopped answering")
		}
	}
}
