package api

import (
	"crypto/tls"
	"net"
	"runtime"
	"sync"
)

// Sealing wraps the listener under a TLS server, so that its streams can take the shortcut.
func Sealing(listener net.Listener) net.Listener { return sealingListener{listener} }

type sealingListener struct{ net.Listener }

func (l sealingListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if socket, ok := conn.(*net.TCPConn); ok {
		return &sealer{TCPConn: socket}, nil
	}
	return conn, err
}

// sealer lies under a TLS connection, and has it encrypt without writing. A write that waited
// for the client would hold up the link, and TLS cannot go on after one that gave up.
type sealer struct {
	*net.TCPConn

	mu sync.Mutex // guards the rest, and is held during a write
	// keeping is set while the shortcut has records to write. TLS also makes some by
	// itself, to close or to change keys, and those are kept to go after them.
	keeping bool
	kept    []byte
}

func (s *sealer) Write(records []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.keeping {
		s.kept = append(s.kept, records...)
		return len(records), nil
	}
	// HTTP/2 flushes whenever it has no frame waiting. Yielding lets the connection's
	// other streams of the same engine step hand theirs in, to share the next write.
	runtime.Gosched()
	return s.TCPConn.Write(records)
}

// seal appends the records of plain to an empty buffer, and never waits for the client. Its
// caller must write them, and then those of next. With none, plain has to go the usual way.
func (s *sealer) seal(buffer []byte, secure *tls.Conn, plain []byte) (records []byte) {
	if !s.mu.TryLock() {
		return buffer
	}
	s.keeping, s.kept = true, buffer
	s.mu.Unlock()
	_, _ = secure.Write(plain) // if it fails it makes none, and the usual way fails too
	return s.next()
}

// next returns the records that are still to be written. Once there are none, TLS writes for itself again.
func (s *sealer) next() (records []byte) {
	if s == nil {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	records, s.kept, s.keeping = s.kept, nil, len(s.kept) > 0
	return records
}
