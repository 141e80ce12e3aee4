package link

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"

	"flotilla/internal/protocol"
)

// receive takes one batch from the peer. It never blocks on a stream's reader.
// A batch that cannot be read ends the connection, because any stream might
// have lost a frame in it.
func (c *Conn) receive(batch []byte) {
	c.silentBeats.Store(0)
	if err := c.receiveFrames(batch); errors.Is(err, ErrSecret) || errors.Is(err, ErrVersion) {
		c.turnAway(err)
	} else if err != nil {
		if errors.Is(err, errMalformed) && c.config.OnMalformed != nil {
			c.config.OnMalformed()
		}
		c.fail(err)
	}
}

func (c *Conn) receiveFrames(batch []byte) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	for len(batch) > 0 && c.ctx.Err() == nil {
		f, rest, err := cutFrame(batch)
		if err != nil {
			return err
		}
		if err := c.receiveFrame(f, batch[:len(batch)-len(rest)]); err != nil {
			return err
		}
		batch = rest
	}
	return nil
}

func (c *Conn) receiveFrame(f frame, raw []byte) error {
	if c.peer.Window == 0 {
		if f.typ != frameHello {
			return errMalformed
		}
		return c.receiveHello(f.payload)
	}
	// Frames for a stream that this side has closed are still under way; they are dropped.
	stream := c.streams[f.stream]
	if f.typ == frameFragment {
		c.noteFragment(len(f.payload))
	}
	switch {
	case f.typ == frameGoodbye:
		return fmt.Errorf("%w: %.200q", ErrGoodbye, f.payload)
	case f.typ == framePing:
		c.receivePing(f.payload)
	case f.typ == frameReceipt:
		return c.receiveReceipt(f.payload)
	case f.typ == frameOpen:
		return c.receiveOpen(f.stream)
	case stream == nil:
	case f.typ == frameClose:
		stream.end(io.EOF)
	case f.typ == frameCredit:
		credit, width := binary.Uvarint(f.payload)
		if width <= 0 || credit > math.MaxInt32 {
			return errMalformed
		}
		starved := stream.credit <= 0
		if stream.credit += int(credit); starved && len(stream.unsent) > 0 {
			c.queueFragments()
		} else if starved {
			stream.changed.Broadcast()
		}
	case f.typ == frameMessage, f.typ == frameBegin, f.typ == frameFragment:
		if stream.unacknowledged >= c.config.Window {
			return fmt.Errorf("%w: sent without credit", errMalformed)
		}
		stream.unacknowledged += len(f.payload) + frameCost
		stream.deliver(f, raw)
	}
	return nil
}

// deliver passes a frame to Express or to the reader. A second frame of one drain is
// part of a backlog, which the reader takes as a whole.
func (s *Stream) deliver(f frame, raw []byte) {
	lone := s.waiting && len(s.inbox) == 0 && s.lastDrain != s.conn.drain
	s.lastDrain = s.conn.drain
	if lone && s.Express != nil && f.typ == frameMessage && len(f.payload) > 0 && s.Express(protocol.Kind(f.payload[0]), f.payload[1:]) {
		s.giveCredit()
		return
	}
	// A shared buffer is far larger than a small window, and a reader that stalls would keep it.
	if s.assembling || s.conn.config.Window >= largeBuffer {
		s.inbox = withRoom(s.inbox, len(raw))
	}
	s.inbox = append(s.inbox, raw...)
	s.changed.Broadcast()
}

func (c *Conn) receiveOpen(id uint64) error {
	if c.accept == nil || id <= c.lastID {
		return errMalformed
	}
	c.lastID = id
	if len(c.streams) >= maxStreams {
		c.queue(frameClose, id, nil, nil)
		return nil
	}
	c.accept(c.addStream(id))
	return nil
}
