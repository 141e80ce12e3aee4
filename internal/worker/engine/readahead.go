package engine

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"sync"

	"flotilla/internal/protocol/apierror"
)

// maxAhead is how many bytes a client may fall behind a stream that is read ahead.
const maxAhead = 16 << 20

// ReadAhead is for an adapter whose salts wait for each other's calls to close. Where salts are in use, it
// reads the stream that send begins at the engine's pace, and closes it at its end, so that a client that
// stops reading holds up nobody. If that falls more than maxAhead behind, the stream ends with an error event.
// send's call must have no Figures.
func ReadAhead(ctx context.Context, request Request, send func(context.Context) (Call, error)) (Call, error) {
	if !request.SaltsInUse {
		return send(ctx)
	}
	ctx, cancel := context.WithCancel(ctx)
	source, err := send(ctx)
	if err != nil {
		cancel()
		return nil, err
	}
	if !source.Head().Streamed {
		return cancelling{source, cancel}, nil
	}
	a := &ahead{head: source.Head(), cancel: cancel}
	a.changed.L = &a.mu
	a.reading.Go(func() {
		defer source.Close()
		for a.add(source.Next()) {
		}
	})
	return a, nil
}

type cancelling struct {
	Call
	cancel func()
}

func (c cancelling) Close() {
	c.Call.Close()
	c.cancel()
}

type ahead struct {
	head    Head
	cancel  func()
	reading sync.WaitGroup
	event   Event // the last that Next gave

	mu      sync.Mutex // guards the rest
	changed sync.Cond
	queue   []queued
	size    int
	end     error // what follows the queue, once that is known
}

type queued struct {
	kind       EventKind
	name, data []byte
}

// add reports whether there is more to read.
func (a *ahead) add(event *Event, err error) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	defer a.changed.Signal()
	switch {
	case err != nil:
		a.end = err
	case a.size > maxAhead:
		behind := apierror.New(http.StatusRequestTimeout, "The client fell over %d MiB behind the stream, which keeps other keys waiting. Read it faster.", maxAhead>>20)
		a.queue, a.end = []queued{{EventObject, []byte("error"), behind.Body()}}, io.EOF
	default:
		data := bytes.Clone(event.Bytes())
		a.queue, a.size = append(a.queue, queued{event.Kind, bytes.Clone(event.Name), data}), a.size+len(data)
	}
	return a.end == nil
}

func (a *ahead) Next() (*Event, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for len(a.queue) == 0 {
		if a.end != nil {
			return nil, a.end
		}
		a.changed.Wait()
	}
	next := a.queue[0]
	a.queue[0] = queued{}
	a.queue, a.size = a.queue[1:], a.size-len(next.data)
	a.event.read(next.data)
	a.event.Kind, a.event.Name = next.kind, next.name
	return &a.event, nil
}

func (a *ahead) Head() Head     { return a.head }
func (*ahead) Figures() Figures { return Figures{} }

func (a *ahead) Close() {
	a.cancel()
	a.reading.Wait()
}
