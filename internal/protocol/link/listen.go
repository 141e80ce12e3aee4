package link

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	zmq "github.com/pebbe/zmq4"
)

const (
	// maxPeers bounds the connections of one listener.
	maxPeers = 1024
	// goodbyeWait is how long Close lets peers read what is under way.
	goodbyeWait = time.Second
	// unbindWait bounds the wait for ZeroMQ's I/O thread to close the port.
	unbindWait = 5 * time.Second
)

// Listener accepts connections and serves their streams.
type Listener struct {
	config      Config
	handler     func(context.Context, *Stream)
	socket      *socket
	guard       *guard // nil without keys
	addr        netip.AddrPort
	stopMonitor func()
	unbound     chan struct{} // gets a value once the port is free
	stop        chan struct{}
	beating     sync.WaitGroup
	handlers    sync.WaitGroup

	mu    sync.Mutex
	conns map[string]*Conn // by ZeroMQ identity
}

// Listen binds addr, or a free port if its port is 0. handler serves each stream that a
// peer opens. Its context ends with the stream, and the stream is closed when it returns.
func Listen(addr netip.AddrPort, config Config, handler func(context.Context, *Stream)) (*Listener, error) {
	socket, err := newSocket(zmq.ROUTER)
	if err != nil {
		return nil, err
	}
	l := &Listener{config: config, handler: handler, socket: socket, unbound: make(chan struct{}, 1), stop: make(chan struct{}), conns: map[string]*Conn{}}
	if l.stopMonitor, err = socket.monitor(zmq.EVENT_DISCONNECTED|zmq.EVENT_CLOSED|handshakeFailures, l.notice); err != nil {
		socket.close()
		return nil, err
	}
	if l.guard, err = secureListener(socket.zmq, config.Keys); err == nil {
		err = l.bind(addr)
	}
	if err == nil {
		err = socket.start(l.receive)
	}
	if err != nil {
		l.stopMonitor()
		socket.close()
		l.guard.dismiss()
		return nil, fmt.Errorf("listen on %s: %w", addr, err)
	}
	socket.startSending()
	l.beating.Go(l.keepHeartbeat)
	return l, nil
}

func (l *Listener) bind(addr netip.AddrPort) error {
	raw := l.socket.zmq
	if err := errors.Join(raw.SetRouterMandatory(1), raw.SetIpv6(addr.Addr().Is6()), raw.Bind("tcp://"+addr.String())); err != nil {
		return err
	}
	endpoint, err := raw.GetLastEndpoint()
	if err == nil {
		l.addr, err = netip.ParseAddrPort(strings.TrimPrefix(endpoint, "tcp://"))
	}
	return err
}

// Addr returns the bound address.
func (l *Listener) Addr() netip.AddrPort { return l.addr }

// Linked reports whether the process with this start id is connected.
func (l *Listener) Linked(startID string) bool {
	return slices.ContainsFunc(l.liveConns(), func(c *Conn) bool {
		select {
		case <-c.greeted:
			return c.PeerID() == startID
		default:
			return false
		}
	})
}

// Close says goodbye, ends every stream and waits for the handlers. The port is then free.
func (l *Listener) Close() {
	// A peer hangs up when it reads the goodbye, so it has then read all before it.
	ctx, cancel := context.WithTimeout(context.Background(), goodbyeWait)
	defer cancel()
	conns := l.liveConns()
	for _, conn := range conns {
		conn.signal(frameGoodbye, []byte("shutting down"))
	}
	for _, conn := range conns {
		select {
		case <-conn.ctx.Done():
		case <-ctx.Done():
		}
	}
	close(l.stop)
	l.beating.Wait()
	l.unbind()
	l.stopMonitor()
	l.socket.close()
	l.guard.dismiss()
	for _, conn := range l.liveConns() {
		conn.fail(errClosed)
	}
	l.handlers.Wait()
}

// unbind waits for the port, which ZeroMQ closes some time after it is told to.
func (l *Listener) unbind() {
	l.socket.do(func() {
		endpoint, _ := l.socket.zmq.GetLastEndpoint()
		_ = l.socket.zmq.Unbind(endpoint) // closing the socket unbinds it in any case
	})
	select {
	case <-l.unbound:
	case <-time.After(unbindWait):
	}
}

func (l *Listener) receive(identity string, batch []byte) {
	l.mu.Lock()
	conn := l.conns[identity]
	// Frames from a peer that was given up on go unanswered, so it gives up too.
	if conn == nil && len(batch) > 0 && frameType(batch[0]) == frameHello && len(l.conns) < maxPeers {
		conn = newConn(l.config, l.socket.schedule)
		conn.identity, conn.accept, conn.guard = identity, l.serve, l.guard
		conn.sayHello()
		l.conns[identity] = conn
	}
	l.mu.Unlock()
	if conn != nil {
		conn.receive(batch)
	}
}

// serve runs under the connection's lock.
func (l *Listener) serve(stream *Stream) {
	ctx, cancel := context.WithCancelCause(context.Background())
	stream.onEnd = cancel
	l.handlers.Go(func() {
		defer stream.Close()
		growStack(0)
		l.handler(ctx, stream)
	})
}

// growStack gives a new goroutine the 16 KiB that a call to an engine needs. Left to itself, the
// stack doubles deep inside the call, and each time Go has to adjust every frame on it.
//
//go:noinline
func growStack(at int) byte {
	var frame [10 << 10]byte
	return frame[at]
}

// liveConns forgets the connections that have ended and returns the rest.
func (l *Listener) liveConns() []*Conn {
	l.mu.Lock()
	defer l.mu.Unlock()
	maps.DeleteFunc(l.conns, func(_ string, c *Conn) bool { return c.err() != nil })
	return slices.Collect(maps.Values(l.conns))
}

func (l *Listener) notice(event zmq.Event) {
	switch {
	case event == zmq.EVENT_DISCONNECTED:
		l.pingAll() // the event does not say who left, but a send to that peer fails
	case event == zmq.EVENT_CLOSED:
		select {
		case l.unbound <- struct{}{}:
		default:
		}
	case l.config.OnRefused != nil:
		l.config.OnRefused(causeOf(event))
	}
}

func (l *Listener) pingAll() {
	for _, conn := range l.liveConns() {
		conn.signal(framePing, nil)
	}
}

func (l *Listener) keepHeartbeat() {
	heartbeat := time.NewTicker(heartbeatInterval)
	defer heartbeat.Stop()
	for {
		select {
		case <-l.stop:
			return
		case <-heartbeat.C:
			for _, conn := range l.liveConns() {
				conn.beat()
			}
		}
	}
}
