package link

import (
	"encoding/binary"
	"fmt"
	"sync/atomic"

	zmq "github.com/pebbe/zmq4"
)

var monitorCount atomic.Uint64

// monitor reports the chosen events of a socket that has not been started. The
// returned function stops it, and is called before the socket is closed.
func (s *socket) monitor(events zmq.Event, report func(zmq.Event)) (stop func(), err error) {
	endpoint := fmt.Sprintf("inproc://monitor-%d", monitorCount.Add(1))
	if err := s.zmq.Monitor(endpoint, events); err != nil {
		return nil, fmt.Errorf("monitor a ZeroMQ socket: %w", err)
	}
	reader, err := newSocket(zmq.PAIR)
	if err != nil {
		return nil, err
	}
	stop = func() {
		// ZeroMQ's I/O thread blocks on a monitor that has lost its reader.
		s.mu.Lock()
		_ = s.zmq.Monitor("", 0)
		s.mu.Unlock()
		reader.close()
	}
	if err = reader.zmq.Connect(endpoint); err == nil {
		err = reader.start(func(_ string, event []byte) { report(zmq.Event(binary.NativeEndian.Uint16(event))) })
	}
	if err != nil {
		stop()
		return nil, fmt.Errorf("monitor a ZeroMQ socket: %w", err)
	}
	return stop, nil
}
