package cluster

import (
	"bytes"
	"errors"
	"net"
	"sync/atomic"
)

const (
	// memberlist reads up to 20 MiB of a connection before it can tell a member from
	// a stranger. Past streamAllowance each, incoming connections share streamBudget.
	streamAllowance = 16 << 10
	streamBudget    = 32 << 20

	// streamHeader is the type and length in front of what a connection has encrypted.
	streamHeader = 5
)

var (
	errOverBudget = errors.New("incoming gossip connections hold too many bytes")
	errHTTP       = errors.New("the peer speaks HTTP")
)

// screen stands between the network and memberlist, for input that memberlist
// cannot be trusted with.
type screen struct {
	encrypted   bool
	labelHeader int // its size, at the start of each packet and incoming connection
	held        atomic.Int64
}

func newScreen(label string, encrypted bool) *screen {
	s := &screen{encrypted: encrypted}
	if label != "" {
		s.labelHeader = 2 + len(label)
	}
	return s
}

// refuseVersionZero turns version 0 of memberlist's encryption, which no member sends,
// into one that memberlist refuses. The version byte is not authenticated, and a
// genuine message that has it changed to 0 makes memberlist panic over its padding.
func (s *screen) refuseVersionZero(data []byte, at int) {
	if s.encrypted && at >= 0 && at < len(data) && data[at] == 0 {
		data[at] = 0xff
	}
}

func (s *screen) packet(packet []byte) []byte {
	s.refuseVersionZero(packet, s.labelHeader)
	return packet
}

func (s *screen) incoming(conn net.Conn) net.Conn {
	return &screenedConn{Conn: conn, screen: s, versionAt: s.labelHeader + streamHeader, budgeted: true}
}

// outgoing screens the reply, which has no label.
func (s *screen) outgoing(conn net.Conn) net.Conn {
	return &screenedConn{Conn: conn, screen: s, versionAt: streamHeader}
}

// screenedConn is read and closed by one goroutine.
type screenedConn struct {
	net.Conn
	screen        *screen
	versionAt     int
	budgeted      bool
	read, charged int
}

func (c *screenedConn) Read(data []byte) (int, error) {
	n, err := c.Conn.Read(data)
	if c.read == 0 && bytes.HasPrefix(data[:n], []byte("HTTP/")) {
		return 0, errHTTP // memberlist would take it for a peer without a secret
	}
	c.screen.refuseVersionZero(data[:n], c.versionAt-c.read)
	if c.read += n; c.budgeted && c.read > streamAllowance {
		if c.charged += n; c.screen.held.Add(int64(n)) > streamBudget {
			return 0, errOverBudget
		}
	}
	return n, err
}

func (c *screenedConn) Close() error {
	c.screen.held.Add(-int64(c.charged))
	c.charged = 0
	return c.Conn.Close()
}
