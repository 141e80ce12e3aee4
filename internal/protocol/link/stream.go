package link

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"sync"

	"flotilla/internal/protocol"
)

// Stream is an ordered exchange of messages in both directions. One goroutine
// may send while another receives; any may close it.
type Stream struct {
	// Reserve, if the reader sets it, is asked before memory is taken for a message
	// of several frames. Its error is Receive's.
	Reserve func(bytes int) error
	// Express, if the reader of a dialled stream sets it, is offered a lone message while
	// Receive is waiting, which saves waking the reader. If it returns true, Receive goes
	// on waiting. It may use what the reader owns, but runs under the link's locks: it must
	// not block, call the link or keep data.
	Express func(kind protocol.Kind, data []byte) bool

	conn *Conn
	id   uint64

	// Guarded by conn.mu.
	changed        sync.Cond
	credit         int    // bytes that may still be sent; the last frame may overdraw it
	unsent         []byte // of a message of several frames, whose Send waits
	inbox          []byte // frames that the reader has not taken
	unacknowledged int    // bytes received and not yet given back as credit
	err            error  // why the stream ended
	assembling     bool   // the reader is inside a message of several frames
	waiting        bool   // the reader is, for a new message
	lastDrain      uint64 // in which a frame last came
	onEnd          context.CancelCauseFunc
	beforeBatch    func()

	// Owned by the reader.
	taken  []byte // the frames last taken from inbox
	unread []byte // the end of taken
}

// addStream registers a stream. The caller holds mu.
func (c *Conn) addStream(id uint64) *Stream {
	s := &Stream{conn: c, id: id, credit: c.peer.Window}
	s.changed.L = &c.mu
	c.streams[id] = s
	return s
}

// end marks the stream as over. The caller holds conn.mu.
func (s *Stream) end(cause error) {
	s.err = cause
	delete(s.conn.streams, s.id)
	if s.conn.rider == s {
		s.conn.rider = nil
	}
	s.changed.Broadcast()
	if s.onEnd != nil {
		s.onEnd(cause)
	}
}

// PeerID returns the start id of the other end.
func (s *Stream) PeerID() string { return s.conn.PeerID() }

// Close ends the stream for both sides. The peer still receives what was sent.
func (s *Stream) Close() {
	s.conn.mu.Lock()
	defer s.conn.mu.Unlock()
	if s.err == nil {
		s.conn.queue(frameClose, s.id, nil, nil)
		s.end(errClosed)
	}
}

// Send queues a copy of a message. It waits while the peer's reader is behind, and with a
// message of several frames also for its turns among the others.
func (s *Stream) Send(kind protocol.Kind, data []byte) error {
	if len(data) <= maxFragment {
		return s.sendFrame(frameMessage, []byte{byte(kind)}, data)
	}
	encoding := encodingPlain
	if s.conn.config.Compress || s.conn.peer.Compress {
		data, encoding = compress(data)
	}
	if err := s.sendFrame(frameBegin, binary.AppendUvarint([]byte{byte(kind), encoding}, uint64(len(data))), nil); err != nil {
		return err
	}
	return s.sendBulk(data)
}

func (s *Stream) sendFrame(typ frameType, head, data []byte) error {
	s.conn.mu.Lock()
	defer s.conn.mu.Unlock()
	for s.credit <= 0 && s.err == nil {
		s.changed.Wait()
	}
	if s.err != nil {
		return s.err
	}
	s.spend(typ, head, data)
	return nil
}

// spend queues a frame against the stream's credit. The caller holds conn.mu.
func (s *Stream) spend(typ frameType, head, data []byte) {
	s.credit -= len(head) + len(data) + frameCost
	s.conn.queue(typ, s.id, head, data)
}

// TrySend is Send for a message that fits one frame and need not wait. It reports whether that was so.
func (s *Stream) TrySend(kind protocol.Kind, data []byte) bool {
	s.conn.mu.Lock()
	defer s.conn.mu.Unlock()
	if len(data) > maxFragment || s.credit <= 0 || s.err != nil {
		return false
	}
	s.spend(frameMessage, []byte{byte(kind)}, data)
	return true
}

// BeforeBatch has add called whenever the connection is about to send, which is at least once a
// heartbeat, until the stream ends or another asks for the same. What add gives to TrySend joins
// that batch, and so costs the peer no wake-up. It holds up all connections of the socket, so it must not block.
func (s *Stream) BeforeBatch(add func()) {
	s.conn.mu.Lock()
	defer s.conn.mu.Unlock()
	if s.err == nil {
		s.conn.rider, s.beforeBatch = s, add
	}
}

// Receive waits for the next message, whose data is valid until the next call.
// Once the messages that arrived are used up, it returns io.EOF if the peer
// closed the stream, and otherwise the reason for its end.
func (s *Stream) Receive() (protocol.Kind, []byte, error) {
	kind, data, err := s.nextMessage()
	if report := s.conn.config.OnMalformed; errors.Is(err, errMalformed) && report != nil && s.conn.err() == nil {
		report() // what ended the connection has been reported already
	}
	return kind, data, err
}

func (s *Stream) nextMessage() (protocol.Kind, []byte, error) {
	f, err := s.nextFrame(true)
	switch {
	case err != nil:
		return 0, nil, err
	case f.typ == frameMessage && len(f.payload) > 0:
		return protocol.Kind(f.payload[0]), f.payload[1:], nil
	case f.typ == frameBegin && len(f.payload) > 2:
		kind := protocol.Kind(f.payload[0])
		data, err := s.assemble(f.payload[1], f.payload[2:])
		return kind, data, err
	}
	return 0, nil, errMalformed
}

// Buffered reports whether more of the last delivery is waiting for Receive.
func (s *Stream) Buffered() bool { return len(s.unread) > 0 }

func (s *Stream) assemble(encoding byte, sizeField []byte) ([]byte, error) {
	size, width := binary.Uvarint(sizeField)
	if width <= 0 {
		return nil, errMalformed
	}
	if err := s.admit(size); err != nil {
		return nil, err
	}
	s.beginAssembly()
	defer s.endAssembly()
	data := make([]byte, 0, size)
	for lent := 0; len(data) < int(size); {
		// The message has its memory, so it need not come a window at a time.
		if int(size) > s.conn.config.Window && lent < min(int(size), len(data)+maxLoan/2) {
			loan := min(int(size), len(data)+maxLoan) - lent
			s.lend(loan)
			lent += loan
		}
		f, err := s.nextFrame(false)
		if err != nil {
			return nil, err
		}
		if f.typ != frameFragment || len(data)+len(f.payload) > int(size) {
			return nil, errMalformed
		}
		data = append(data, f.payload...)
	}
	return decode(data, encoding, s.admit)
}

func (s *Stream) beginAssembly() {
	s.conn.mu.Lock()
	defer s.conn.mu.Unlock()
	s.assembling = true
}

// endAssembly lets go of the large buffers, since the next Receive may be late or never come.
func (s *Stream) endAssembly() {
	if cap(s.taken) > keptBuffer {
		s.unread = bytes.Clone(s.unread)
		recycle(s.taken, 0)
		s.taken = s.unread
	}
	s.conn.mu.Lock()
	defer s.conn.mu.Unlock()
	s.assembling = false
	if shared := s.inbox; cap(shared) >= largeBuffer && s.conn.config.Window < largeBuffer {
		s.inbox = bytes.Clone(shared)
		recycle(shared, 0)
	}
}

// lend gives the peer credit ahead of the bytes that earn it.
func (s *Stream) lend(credit int) {
	s.conn.mu.Lock()
	defer s.conn.mu.Unlock()
	if s.err == nil {
		s.conn.queue(frameCredit, s.id, binary.AppendUvarint(nil, uint64(credit)), nil)
		s.unacknowledged -= credit
	}
}

// admit returns why no buffer of this size may be made.
func (s *Stream) admit(size uint64) error {
	if limit := s.conn.config.MaxMessage; size > uint64(limit) {
		return fmt.Errorf("a message of %d bytes is over the link's limit of %d", size, limit)
	}
	if s.Reserve == nil {
		return nil
	}
	return s.Reserve(int(size))
}

// nextFrame is told whether the frame begins a message.
func (s *Stream) nextFrame(begins bool) (f frame, err error) {
	if len(s.unread) == 0 {
		if err := s.takeInbox(begins); err != nil {
			return frame{}, err
		}
	}
	f, s.unread, err = cutFrame(s.unread)
	return f, err
}

// takeInbox swaps the used-up buffer for the inbox and gives the peer credit.
func (s *Stream) takeInbox(begins bool) error {
	s.taken, s.unread = recycle(s.taken, keptBuffer), nil
	s.conn.mu.Lock()
	defer s.conn.mu.Unlock()
	for len(s.inbox) == 0 {
		if s.err != nil {
			return s.err
		}
		s.waiting = begins
		s.changed.Wait()
		s.waiting = false
	}
	s.taken, s.inbox = s.inbox, s.taken
	s.unread = s.taken
	s.giveCredit()
	return nil
}

// giveCredit is called with conn.mu held, when the inbox is empty.
func (s *Stream) giveCredit() {
	if s.err == nil && s.unacknowledged >= s.conn.config.Window/2 {
		s.conn.queue(frameCredit, s.id, binary.AppendUvarint(nil, uint64(s.unacknowledged)), nil)
		s.unacknowledged = 0
	}
}
