package link

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"time"

	zmq "github.com/pebbe/zmq4"
)

// dialEvents each mean that the connection is gone or will not come.
const dialEvents = zmq.EVENT_DISCONNECTED | zmq.EVENT_CLOSED | zmq.EVENT_CONNECT_RETRIED | handshakeFailures

// Dial connects to a listener and waits for its hello.
func Dial(ctx context.Context, addr netip.AddrPort, config Config) (*Conn, error) {
	socket, err := newSocket(zmq.DEALER)
	if err != nil {
		return nil, err
	}
	conn := newConn(config, socket.schedule)
	if conn.guard, err = secureDialler(socket.zmq, config.Keys, config.ListenerKey); err != nil {
		socket.close()
		return nil, err
	}
	lost := make(chan zmq.Event, 1)
	stopMonitor, err := socket.monitor(dialEvents, func(event zmq.Event) {
		select {
		case lost <- event:
		default:
		}
	})
	if err != nil {
		socket.close()
		return nil, err
	}
	err = errors.Join(socket.zmq.SetIpv6(addr.Addr().Is6()), socket.zmq.SetReconnectIvl(-1), socket.zmq.Connect("tcp://"+addr.String()))
	if err == nil {
		err = socket.start(func(_ string, batch []byte) {
			conn.drain = socket.drains + 1
			conn.receive(batch)
		})
	}
	if err != nil {
		conn.fail(fmt.Errorf("connect to %s: %w", addr, err))
	}
	socket.startSending()
	conn.sayHello()

	conn.released = make(chan struct{})
	go func() {
		defer close(conn.released)
		watchDialled(conn, socket, lost)
		stopMonitor()
		socket.close()
	}()

	select {
	case <-conn.greeted:
		return conn, nil
	case <-conn.ctx.Done():
	case <-ctx.Done():
		conn.fail(ctx.Err())
	}
	conn.Close()
	return nil, conn.err()
}

var firstBeat = time.Now()

// untilSharedBeat returns the time to the next beat of all dialled connections. A router
// has thousands, and waking for each costs more than its ping.
func untilSharedBeat() time.Duration {
	wait := heartbeatInterval - time.Since(firstBeat)%heartbeatInterval
	// A beat that was late must not have the next on its heels, since beats measure silence.
	if wait < heartbeatInterval/2 {
		wait += heartbeatInterval
	}
	return wait
}

// watchDialled keeps the heartbeat until the connection ends.
func watchDialled(conn *Conn, socket *socket, lost <-chan zmq.Event) {
	heartbeat := time.NewTimer(untilSharedBeat())
	defer heartbeat.Stop()
	for {
		select {
		case <-conn.ctx.Done():
			return
		case <-heartbeat.C:
			conn.beat()
			heartbeat.Reset(untilSharedBeat())
		case event := <-lost:
			socket.do(func() {}) // deliver the peer's last words first
			conn.fail(causeOf(event))
		}
	}
}

func causeOf(event zmq.Event) error {
	switch event {
	case zmq.EVENT_DISCONNECTED:
		return errors.New("connection lost")
	case zmq.EVENT_HANDSHAKE_FAILED_AUTH:
		return fmt.Errorf("%w: the dialler's first is not accepted", ErrSecret)
	case zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL, zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL:
		return errors.New("the handshake failed")
	}
	return errors.New("connection refused")
}

// Close ends a dialled connection and waits until its socket is released.
func (c *Conn) Close() {
	c.fail(errClosed)
	<-c.released
}
