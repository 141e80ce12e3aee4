package api

import (
	"context"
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
	chunk   []byte
	sent    int                           // of chunk
	try     func(descriptor uintptr) bool // made once, so that a write allocates nothing
}

// newShortcut returns nil unless a stream in answer to r is chunked over plain TCP.
func newShortcut(r *http.Request, timeout time.Duration) *shortcut {
	conn, plain := r.Context().Value(connKey{}).(*net.TCPConn)
	if !plain || r.ProtoMajor != 1 || r.ProtoMinor == 0 || r.Method == http.MethodHead {
		return nil
	}
	raw, err := conn.SyscallConn()
	if err != nil {
		return nil
	}
	s := &shortcut{conn: conn, raw: raw, timeout: timeout}
	s.try = func(descriptor uintptr) bool {
		sent, _ := syscall.Write(int(descriptor), s.chunk)
		s.sent = max(sent, 0)
		return true
	}
	return s
}

// start sends what the socket takes of data at once, and reports whether that was all.
// If not, finish must follow.
func (s *shortcut) start(data []byte) bool {
	s.chunk = append(strconv.AppendInt(s.chunk[:0], int64(len(data)), 16), "\r\n"...)
	s.chunk, s.sent = append(append(s.chunk, data...), "\r\n"...), 0
	_ = s.raw.Write(s.try)
	return s.sent == len(s.chunk)
}

// finish meets any error that start did. It then closes the connection, on which half
// a chunk may have gone out, and that ends the request's context.
func (s *shortcut) finish() {
	if s.timeout > 0 {
		// These fail only if writes do too.
		_ = s.conn.SetWriteDeadline(time.Now().Add(s.timeout))
		defer func() { _ = s.conn.SetWriteDeadline(time.Time{}) }()
	}
	if _, err := s.conn.Write(s.chunk[s.sent:]); err != nil {
		_ = s.conn.Close()
	}
}
