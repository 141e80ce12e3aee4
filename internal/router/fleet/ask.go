package fleet

import (
	"context"
	"errors"

	"flotilla/internal/protocol"
)

// Message is one message to a worker.
type Message struct {
	Kind protocol.Kind
	Data []byte
}

// Ask sends messages on a new stream and returns the End that answers them.
func (w *Worker) Ask(ctx context.Context, messages ...Message) (*protocol.End, error) {
	if w.Conn == nil {
		return nil, errors.New("its link is down")
	}
	stream, err := w.Conn.Open()
	if err != nil {
		return nil, err
	}
	defer stream.Close()
	defer context.AfterFunc(ctx, stream.Close)()
	for _, message := range messages {
		_ = stream.Send(message.Kind, message.Data) // Receive tells why a send failed
	}
	for {
		kind, data, err := stream.Receive()
		if err != nil {
			return nil, err
		}
		if kind == protocol.KindEnd {
			return protocol.DecodeEnd(data)
		}
	}
}
