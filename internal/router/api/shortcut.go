package api

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"strconv"
	"syscall"
	"time"
)

// maxShortcut is the largest event that takes the shortcut.
const maxShortcut = 4 << 10

type connKey struct{}

// WithConn is a server's ConnContext. It lets streams on the connection take the shortcut.
func WithConn(ctx context.Context, conn net.Conn) context.Context {
	return context.WithValue(ctx, connKey{}, conn)
}

// shortcut writes the chunks of a reply straight to its socket. net/http would take
// each through two buffers and a formatter, and could not tell whether it needs a
// deadline. It may be used once the header is out, while net/http holds nothing back.
type shortcut struct {
	conn    *net.TCPConn
	raw     syscall.RawConn
	timeout time.Duration // 0 for none
	// Both are nil without TLS.
	secure *tls.Conn
	sealer *sealer

	chunk   []byte
	records []byte // chunk, under TLS
	unsent  []byte
	try     func(descriptor uintptr) bool // made once, so that a write allocates nothing
}

// newShortcut returns nil unless a stream in answer to r is chunked over TCP, or over TLS on a Sealing listener.
func newShortcut(r *http.Request, timeout time.Duration) *shortcut {
	s, under := &shortcut{timeout: timeout}, r.Context().Value(connKey{})
	if s.secure, _ = under.(*tls.Conn); s.secure != nil {
		if s.sealer, _ = s.secure.NetConn().(*sealer); s.sealer != nil {
			under = s.sealer.TCPConn
		}
	}
	conn, isTCP := under.(*net.TCPConn)
	if !isTCP || r.ProtoMajor != 1 || r.ProtoMinor == 0 || r.Method == http.MethodHead {
		return nil
	}
	raw, err := conn.SyscallConn()
	if err != nil {
		return nil
	}
	s.conn, s.raw = conn, raw
	s.try = func(descriptor uintptr) bool {
		sent, _ := syscall.Write(int(descriptor), s.unsent)
		s.unsent = s.unsent[max(sent, 0):]
		return true
	}
	return s
}

// prepare reports whether data can take the shortcut now. If so, start must follow.
func (s *shortcut) prepare(data []byte) bool {
	s.chunk = append(strconv.AppendInt(s.chunk[:0], int64(len(data)), 16), "\r\n"...)
	s.chunk = append(append(s.chunk, data...), "\r\n"...)
	if s.unsent = s.chunk; s.sealer != nil {
		s.records = s.sealer.seal(s.records[:0], s.secure, s.chunk)
		s.unsent = s.records
	}
	return len(s.unsent) > 0
}

// start sends what the socket takes at once, and reports whether that was all.
// If not, finish must follow.
func (s *shortcut) start() bool {
	if _ = s.raw.Write(s.try); len(s.unsent) == 0 {
		s.unsent = s.sealer.next()
	}
	return len(s.unsent) == 0
}

// finish meets any error that start did. It then closes the connection, on which half
// a chunk may have gone out, and that ends the request's context.
func (s *shortcut) finish() {
	if s.timeout > 0 {
		// These fail only if writes do too.
		_ = s.conn.SetWriteDeadline(time.Now().Add(s.timeout))
		defer func() { _ = s.conn.SetWriteDeadline(time.Time{}) }()
	}
	for ; len(s.unsent) > 0; s.unsent = s.sealer.next() {
		if _, err := s.conn.Write(s.unsent); err != nil {
			_ = s.conn.Close()
		}
	}
}
