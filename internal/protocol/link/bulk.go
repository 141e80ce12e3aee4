package link

import (
	"encoding/binary"
	"slices"
)

// maxBulk bounds the fragments that are on their way to the peer, in all of a connection's streams.
// Nothing overtakes inside ZeroMQ's queues or the kernel's, so this is all the data of large
// messages that a small one or a ping can find ahead of it.
const maxBulk = 1 << 20

// bulk paces the messages of several frames. It is guarded by its connection's mu.
type bulk struct {
	senders  []*Stream // those with unsent data, the oldest message first
	inFlight int       // bytes sent, for which no receipt has come
	arrived  int       // bytes received, for which none has gone
	// oldestsTurn alternates. The other turn goes to the message with the least left, so
	// a long prompt does not wait for huge bodies, and no number of prompts starves one.
	oldestsTurn bool
}

// sendBulk returns when all of data is queued as fragments, or the stream has ended.
func (s *Stream) sendBulk(data []byte) error {
	c := s.conn
	c.mu.Lock()
	defer c.mu.Unlock()
	if s.err != nil {
		return s.err
	}
	s.unsent, c.bulk.senders = data, append(c.bulk.senders, s)
	for c.queueFragments(); len(s.unsent) > 0; s.changed.Wait() {
		if s.err != nil {
			c.bulk.remove(s)
			return s.err
		}
	}
	return nil
}

// queueFragments is called with mu held, whenever more may have become free to go.
func (c *Conn) queueFragments() {
	for c.bulk.inFlight < maxBulk {
		s := c.bulk.next()
		if s == nil {
			return
		}
		size := min(len(s.unsent), maxFragment)
		c.queue(frameFragment, s.id, nil, s.unsent[:size])
		s.credit -= size + frameCost
		c.bulk.inFlight += size
		if s.unsent = s.unsent[size:]; len(s.unsent) == 0 {
			c.bulk.remove(s)
			s.changed.Broadcast()
		}
	}
}

// next returns the stream whose turn it is, or nil if none may send.
func (b *bulk) next() (chosen *Stream) {
	for _, s := range b.senders {
		if s.credit > 0 && s.err == nil && (chosen == nil || !b.oldestsTurn && len(s.unsent) < len(chosen.unsent)) {
			chosen = s
		}
	}
	if chosen != nil {
		b.oldestsTurn = !b.oldestsTurn
	}
	return chosen
}

func (b *bulk) remove(s *Stream) {
	at := slices.Index(b.senders, s)
	s.unsent, b.senders = nil, slices.Delete(b.senders, at, at+1)
}

// noteFragment answers for what has arrived, read or not, so that a stream whose reader
// stalls or has left takes no room from the others. The caller holds mu.
func (c *Conn) noteFragment(size int) {
	if c.bulk.arrived += size; c.bulk.arrived >= maxBulk/4 {
		c.queue(frameReceipt, 0, binary.AppendUvarint(nil, uint64(c.bulk.arrived)), nil)
		c.bulk.arrived = 0
	}
}

// receiveReceipt is called with mu held.
func (c *Conn) receiveReceipt(payload []byte) error {
	arrived, width := binary.Uvarint(payload)
	if width <= 0 || arrived > uint64(c.bulk.inFlight) {
		return errMalformed
	}
	c.bulk.inFlight -= int(arrived)
	c.queueFragments()
	return nil
}
