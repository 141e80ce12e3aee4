package dispatch

import (
	"context"
	"net/http"

	"flotilla/protocol"
	"flotilla/protocol/apierror"
	"flotilla/router/internal/balance"
	"flotilla/router/internal/fleet"
)

// attempt runs the job on one worker. An error means that the client has left.
func attempt(ctx context.Context, job *Job, worker *fleet.Worker, lease *balance.Lease, sink Sink) (*protocol.End, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	stream, err := worker.Conn.Open()
	if err != nil {
		return noWorker(), nil
	}
	// Closing the stream is what cancels the engine's work.
	defer stream.Close()
	defer context.AfterFunc(ctx, stream.Close)()
	sink.Dispatched(worker.Name)

	request := job.Request
	request.Work = lease.Work
	// If a send fails, Receive tells why: the worker may have answered early.
	if stream.Send(protocol.KindRequest, protocol.Encode(&request)) == nil {
		_ = stream.Send(protocol.KindBody, job.Body)
	}

	for prefilled := false; ; {
		kind, data, err := stream.Receive()
		if err != nil {
			return workerLost(worker, err), ctx.Err()
		}
		switch kind {
		case protocol.KindTokens, protocol.KindEvent:
			if kind == protocol.KindTokens && !prefilled {
				prefilled = true
				lease.Prefilled()
			}
			err = sink.Event(data, stream.Buffered())
		case protocol.KindEnd:
			end, err := protocol.DecodeEnd(data)
			if err != nil {
				return workerLost(worker, err), nil
			}
			return end, nil
		default:
			err = sink.Event(nil, stream.Buffered())
		}
		if err != nil {
			return nil, err
		}
	}
}

func workerLost(worker *fleet.Worker, cause error) *protocol.End {
	return protocol.EndWith(protocol.OutcomeFailed,
		apierror.New(http.StatusBadGateway, "Worker %s was lost before the answer was finished: %v.", worker.Name, cause))
}
