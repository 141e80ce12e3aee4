package link

import (
	"fmt"
	"os"
	"runtime"
	"sync"
	"syscall"

	zmq "github.com/pebbe/zmq4"
)

// zmqContext is shared by the process and lives as long as it does.
var zmqContext = sync.OnceValues(func() (*zmq.Context, error) {
	keepFreedMemory()
	context, err := zmq.NewContext()
	if err != nil {
		return nil, err
	}
	// The default of 1,023 would stop a router at about 340 workers.
	return context, context.SetMaxSockets(60000)
})

// sendEvery is how many batches are received in a row. Peers that never pause would
// otherwise keep back all that is to be sent, and take that for silence.
const sendEvery = 4

// socket drives a ZeroMQ socket from Go's network poller, so an idle link holds
// no thread.
//
// ZeroMQ's descriptor signals an edge, and any call on the socket may swallow
// it. So every use goes through do, which ends by receiving until nothing is left.
type socket struct {
	// receive gets each message, with the sender's identity on a ROUTER socket.
	// It runs under mu and must not block.
	receive func(peer string, message []byte)
	routed  bool // messages start with an identity frame

	mu     sync.Mutex
	zmq    *zmq.Socket // nil once closed
	signal *os.File
	// drains counts the times that nothing was left to receive.
	drains uint64

	queueMu sync.Mutex
	waiting []*Conn // connections with frames to send
	wake    chan struct{}
	closed  chan struct{}
	running sync.WaitGroup
}

func newSocket(kind zmq.Type) (*socket, error) {
	context, err := zmqContext()
	if err != nil {
		return nil, fmt.Errorf("start ZeroMQ: %w", err)
	}
	raw, err := context.NewSocket(kind)
	if err != nil {
		return nil, fmt.Errorf("open a ZeroMQ socket: %w", err)
	}
	// Without high-water marks nothing is dropped and nothing blocks; credit
	// bounds the memory instead.
	for _, err := range []error{raw.SetSndhwm(0), raw.SetRcvhwm(0), raw.SetLinger(0), raw.SetMaxmsgsize(maxBatch)} {
		if err != nil {
			_ = raw.Close()
			return nil, fmt.Errorf("configure a ZeroMQ socket: %w", err)
		}
	}
	return &socket{zmq: raw, routed: kind == zmq.ROUTER, wake: make(chan struct{}, 1), closed: make(chan struct{})}, nil
}

// start begins receiving. The caller has finished configuring s.zmq.
func (s *socket) start(receive func(peer string, message []byte)) error {
	s.receive = receive
	descriptor, err := s.zmq.GetFd()
	if err != nil {
		return err
	}
	// ZeroMQ closes its own descriptor, so the poller gets a copy.
	syscall.ForkLock.RLock()
	if descriptor, err = syscall.Dup(descriptor); err == nil {
		syscall.CloseOnExec(descriptor)
	}
	syscall.ForkLock.RUnlock()
	if err != nil {
		return os.NewSyscallError("dup", err)
	}
	s.signal = os.NewFile(uintptr(descriptor), "zmq")
	poller, err := s.signal.SyscallConn()
	if err != nil {
		return err
	}
	s.running.Go(func() {
		// Read waits for the next edge after each false, until signal is closed.
		_ = poller.Read(func(uintptr) bool {
			s.do(func() {})
			return false
		})
	})
	return nil
}

// startSending begins sending what connections queue. There is no timer: a lone
// frame goes at once, and whatever queues up meanwhile shares the next message.
func (s *socket) startSending() {
	s.running.Go(func() {
		for {
			select {
			case <-s.closed:
				return
			case <-s.wake:
			}
			// Go runs a woken goroutine next. Yielding lets the other streams of
			// the same engine step add their frames first.
			runtime.Gosched()
			s.do(s.sendWaiting)
		}
	})
}

// schedule notes that conn has frames to send.
func (s *socket) schedule(conn *Conn) {
	s.queueMu.Lock()
	s.waiting = append(s.waiting, conn)
	s.queueMu.Unlock()
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

func (s *socket) sendWaiting() {
	s.queueMu.Lock()
	waiting := s.waiting
	s.waiting = nil
	s.queueMu.Unlock()
	for _, conn := range waiting {
		if err := conn.flush(s.send); err != nil {
			conn.fail(fmt.Errorf("connection lost: %w", err))
		}
	}
}

func (s *socket) send(peer string, message []byte) error {
	if s.routed {
		if _, err := s.zmq.Send(peer, zmq.SNDMORE|zmq.DONTWAIT); err != nil {
			return err
		}
	}
	_, err := s.zmq.SendBytes(message, zmq.DONTWAIT)
	return err
}

func (s *socket) do(use func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.zmq == nil {
		return
	}
	use()
	for received := 1; s.receiveOne(); received++ {
		if received%sendEvery == 0 {
			s.sendWaiting()
		}
	}
	s.drains++
}

func (s *socket) receiveOne() bool {
	message, err := s.zmq.RecvBytes(zmq.DONTWAIT)
	if err != nil {
		return false
	}
	var peer string
	if s.routed {
		peer = string(message)
		if message, err = s.zmq.RecvBytes(zmq.DONTWAIT); err != nil {
			return false
		}
	}
	s.receive(peer, message)
	// The protocol has no further parts; a monitor's is its endpoint.
	for more, _ := s.zmq.GetRcvmore(); more; more, _ = s.zmq.GetRcvmore() {
		if _, err := s.zmq.RecvBytes(zmq.DONTWAIT); err != nil {
			return false
		}
	}
	return true
}

// close must not be called from receive.
func (s *socket) close() {
	close(s.closed)
	if s.signal != nil {
		_ = s.signal.Close()
	}
	s.running.Wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	_ = s.zmq.Close()
	s.zmq = nil
}
