// Package link carries streams of messages between a router and a worker over
// ZeroMQ. It batches frames, controls the flow of each stream, compresses large
// messages and notices a dead peer.
//
// A Conn is one TCP connection between two process lives. It never reconnects,
// so nothing meant for an earlier life can reach a later one.
package link

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"flotilla/internal/protocol"
)

const (
	heartbeatInterval = 250 * time.Millisecond
	// maxSilentBeats is counted in our own beats rather than in time, so a process
	// that was itself paused does not blame its peers.
	maxSilentBeats = 9
	// MaxSilence is how long a peer may send nothing before its connection ends.
	MaxSilence = maxSilentBeats * heartbeatInterval
	// maxStreams bounds the open streams of one connection.
	maxStreams = 1 << 16
)

var (
	// errClosed is the error of a connection or stream that this side closed.
	errClosed = errors.New("link closed")
	// ErrGoodbye is wrapped by the error of a connection that the peer ended on purpose.
	ErrGoodbye = errors.New("the peer closed the link")
	// ErrSilent is the error of a connection whose peer sent nothing for MaxSilence or more.
	ErrSilent = fmt.Errorf("no sign of life for %v", MaxSilence)
)

// Config describes one end of a link.
type Config struct {
	// StartID names this life of the process.
	StartID string
	// Window is how many unread bytes each incoming stream may hold.
	Window int
	// MaxMessage is the size of the largest message that is accepted.
	MaxMessage int
	// Compress turns on zstd, in both directions, for large messages that shrink.
	Compress bool
	// OnMalformed, if set, is told of each batch that could not be read. It must not block.
	OnMalformed func()

	// Keys, if set, encrypt the link with CURVE and keep out peers that hold none of them.
	Keys Keys
	// ListenerKey is the public key of the listener to dial. Only Dial with Keys reads it.
	ListenerKey PublicKey
	// OnRefused, if set, is told of each peer that is turned away for its handshake,
	// its keys or its protocol version. It must not block.
	OnRefused func(error)
}

// Conn is a connection that carries streams.
type Conn struct {
	config   Config
	schedule func(*Conn)   // asks the socket to call flush
	identity string        // the ZeroMQ identity of a listener's peer
	accept   func(*Stream) // takes the streams that the peer opens; nil on the dialling side
	greeted  chan struct{} // closed once peer is set
	peer     hello
	guard    *guard // nil without keys
	// drain is the same for batches that were waiting together, and 0 on the listening
	// side. It belongs to whoever calls receive.
	drain uint64

	ctx         context.Context
	cancel      context.CancelCauseFunc
	silentBeats atomic.Int32
	answered    atomic.Bool   // a listener has answered a ping since its last beat
	released    chan struct{} // closed once a dialled connection's socket is

	// mu guards the fields below and the shared fields of every stream.
	mu      sync.Mutex
	streams map[uint64]*Stream
	lastID  uint64
	batches [][]byte // frames to send
	spare   []byte
	bulk    bulk
	rider   *Stream // the one with a BeforeBatch, or nil
	// peerProofs are the latest that the peer sent, for guard.
	peerProofs []byte
}

func newConn(config Config, schedule func(*Conn)) *Conn {
	c := &Conn{config: config, schedule: schedule, greeted: make(chan struct{}), streams: map[uint64]*Stream{}}
	c.ctx, c.cancel = context.WithCancelCause(context.Background())
	return c
}

// PeerID returns the start id of the other end.
func (c *Conn) PeerID() string { return c.peer.StartID }

// err returns why the connection ended, or nil while it is up.
func (c *Conn) err() error { return context.Cause(c.ctx) }

// Open starts a stream.
func (c *Conn) Open() (*Stream, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.err(); err != nil {
		return nil, err
	}
	if len(c.streams) >= maxStreams {
		return nil, fmt.Errorf("the link already carries %d streams", maxStreams)
	}
	c.lastID++
	c.queue(frameOpen, c.lastID, nil, nil)
	return c.addStream(c.lastID), nil
}

// fail ends the connection and all its streams. The first cause is kept.
func (c *Conn) fail(cause error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.cancel(cause)
	for _, stream := range c.streams {
		stream.end(c.err())
	}
}

// queue adds a frame to the next batch. The caller holds mu.
func (c *Conn) queue(typ frameType, stream uint64, head, data []byte) {
	if len(c.batches) == 0 {
		c.batches, c.spare = append(c.batches, c.spare), nil
		c.schedule(c)
	}
	if len(c.batches[len(c.batches)-1]) >= batchSize {
		c.batches = append(c.batches, withRoom(nil, batchSize))
	}
	last := &c.batches[len(c.batches)-1]
	*last = appendFrame(withRoom(*last, len(data)), typ, stream, head, data)
}

// signal queues a frame that belongs to no stream.
func (c *Conn) signal(typ frameType, payload []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.queue(typ, 0, nil, payload)
}

func (c *Conn) sayHello() {
	c.signal(frameHello, hello{
		Version: protocol.Version,
		StartID: c.config.StartID, Window: c.config.Window, Compress: c.config.Compress, Proofs: c.guard.proofs(),
	}.encode())
}

// flush hands the queued batches to send, which must copy them.
func (c *Conn) flush(send func(peer string, batch []byte) error) error {
	c.mu.Lock()
	if c.rider != nil {
		add := c.rider.beforeBatch
		c.mu.Unlock()
		add()
		c.mu.Lock()
	}
	batches := c.batches
	c.batches = nil
	c.mu.Unlock()
	var spare []byte
	for _, batch := range batches {
		if err := send(c.identity, batch); err != nil {
			return err
		}
		spare = recycle(batch, largeBuffer)
	}
	if spare != nil {
		c.mu.Lock()
		c.spare = spare
		c.mu.Unlock()
	}
	return nil
}

// beat sends a heartbeat, or ends the connection if the peer has sent none or its keys
// are no longer accepted.
func (c *Conn) beat() {
	if c.silentBeats.Add(1) > maxSilentBeats {
		// A listener cannot hang up, and a peer that was only frozen should learn at once.
		c.signal(frameGoodbye, []byte(ErrSilent.Error()))
		c.fail(ErrSilent)
		return
	}
	if !c.vouched() {
		c.signal(frameGoodbye, []byte(ErrSecret.Error()))
		c.turnAway(ErrSecret)
		return
	}
	if !c.answered.Swap(false) {
		c.signal(framePing, c.guard.proofs())
	}
}

// receivePing has a listener answer at once, in place of its next ping. A router pings all
// its workers together, and so wakes once for their answers. The caller holds mu.
func (c *Conn) receivePing(proofs []byte) {
	if len(proofs) > 0 {
		c.peerProofs = bytes.Clone(proofs)
	}
	if c.accept != nil && !c.answered.Swap(true) {
		c.queue(framePing, 0, nil, c.guard.proofs())
	}
}
