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
		sent, _ := syscall.Write(int(descriptor), s.chunk) // writing the rest meets any error again
		s.sent = max(sent, 0)
		return true
	}
	return s
}

// write sends data, which is not empty. A failure closes the connection, on which
// half a chunk may have gone out.
func (s *shortcut) write(data []byte) error {
	s.chunk = append(strconv.AppendInt(s.chunk[:0], int64(len(data)), 16), "\r\n"...)
	s.chunk = append(append(s.chunk, data...), "\r\n"...)
	err := s.raw.Write(s.try)
	if err == nil && s.sent < len(s.chunk) {
		err = s.writeRest()
	}
	if err != nil {
		_ = s.conn.Close()
	}
	return err
}

func (s *shortcut) writeRest() error {
	if s.timeout > 0 {
		// These fail only if writes do too.
		_ = s.conn.SetWriteDeadline(time.Now().Add(s.timeout))
		defer func() { _ = s.conn.SetWriteDeadline(time.Time{}) }()
	}
	_, err := s.conn.Write(s.chunk[s.sent:])
	return err
}
