package engine

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"

	"flotilla/internal/protocol"
)

// largeRead is the size from which a reply or event has to take its turn.
const largeRead = 16 << 20

// largeReads holds a token for each reply or event of the process that is past largeRead
// and still arriving. An engine that never ends one then costs a few times
// protocol.MaxReply, however many requests it does that to.
var largeReads = make(chan struct{}, 2)

// meteredReader reads one reply or event between resets.
type meteredReader struct {
	ctx     context.Context
	source  io.Reader
	read    int
	hasTurn bool
}

func (m *meteredReader) Read(into []byte) (int, error) {
	if m.read >= largeRead && !m.hasTurn {
		select {
		case largeReads <- struct{}{}:
			m.hasTurn = true
		case <-m.ctx.Done():
			return 0, context.Cause(m.ctx)
		}
	}
	n, err := m.source.Read(into)
	m.read += n
	return n, err
}

func (m *meteredReader) reset() {
	if m.hasTurn {
		<-largeReads
	}
	m.read, m.hasTurn = 0, false
}

var errReplyTooLarge = fmt.Errorf("the reply is over the limit of %d bytes", protocol.MaxReply)

// readBody reads a reply of up to protocol.MaxReply bytes.
func readBody(ctx context.Context, response *http.Response) ([]byte, error) {
	switch size := response.ContentLength; {
	case size > protocol.MaxReply:
		return nil, errReplyTooLarge
	case size > 0 && size < largeRead:
		body := bytes.NewBuffer(make([]byte, 0, size+bytes.MinRead))
		_, err := body.ReadFrom(response.Body)
		return body.Bytes(), err
	}
	metered := &meteredReader{ctx: ctx, source: response.Body}
	defer metered.reset()
	body, err := io.ReadAll(io.LimitReader(metered, protocol.MaxReply+1))
	if len(body) > protocol.MaxReply {
		return nil, errReplyTooLarge
	}
	return body, err
}
