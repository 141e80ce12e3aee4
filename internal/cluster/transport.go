package cluster

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math"
	"net"
	"net/netip"
	"sync"
	"syscall"
	"time"

	"github.com/hashicorp/memberlist"
)

const (
	// dialTimeout is short because a fresh dial finds a host that has come back
	// sooner than the kernel's ever slower retransmissions do.
	dialTimeout = 2 * time.Second
	// freePortTries allows for a free TCP port whose UDP twin is taken.
	freePortTries = 10
	// packetBacklog is the socket buffer that is asked for, in bytes.
	packetBacklog = 2 << 20
	// socketRest follows a failure to receive, such as for want of file descriptors.
	socketRest = 50 * time.Millisecond
)

// transport is memberlist's network. The one that comes with memberlist allocates
// 64 KiB for each packet, and its outgoing connections cannot be cut, so that a silent
// seed would hold up Close. All that this one receives passes through a screen.
type transport struct {
	addr     netip.AddrPort // as advertised
	tcp      *net.TCPListener
	udp      *net.UDPConn
	security Security
	screen   *screen

	packets   chan *memberlist.Packet
	streams   chan net.Conn
	stop      context.CancelFunc
	receiving sync.WaitGroup

	dialling context.Context
	hangUp   context.CancelFunc // ends outgoing connections, present and future
}

func listen(cfg Config) (*transport, error) {
	t := &transport{
		security: cfg.Security, screen: newScreen(cfg.ClusterName, cfg.Security.Secrets != nil),
		packets: make(chan *memberlist.Packet), streams: make(chan net.Conn),
	}
	bind := netip.AddrPortFrom(cfg.Address.Bind, uint16(cfg.Port))
	err := t.bind(bind)
	for try := 1; errors.Is(err, syscall.EADDRINUSE) && cfg.Port == 0 && try < freePortTries; try++ {
		err = t.bind(bind)
	}
	switch {
	case errors.Is(err, syscall.EADDRINUSE):
		return nil, fmt.Errorf("gossip port %d is in use on %s: stop what uses it, or change --gossip-port (0 takes a free one)", cfg.Port, bind.Addr())
	case errors.Is(err, syscall.EADDRNOTAVAIL):
		return nil, fmt.Errorf("%s is not an address of this machine: change --cluster-host", bind.Addr())
	case err != nil:
		return nil, fmt.Errorf("%w: check --cluster-host and --gossip-port", err)
	}
	t.addr = netip.AddrPortFrom(cfg.Address.advertise.Unmap(), t.port())

	var open context.Context
	open, t.stop = context.WithCancel(context.Background())
	t.dialling, t.hangUp = context.WithCancel(open)
	t.receiving.Go(func() { t.receivePackets(open) })
	t.receiving.Go(func() { t.receiveStreams(open) })
	return t, nil
}

// bind takes the same port for TCP and UDP.
func (t *transport) bind(addr netip.AddrPort) (err error) {
	if t.tcp, err = net.ListenTCP("tcp", net.TCPAddrFromAddrPort(addr)); err != nil {
		return err
	}
	if t.udp, err = net.ListenUDP("udp", net.UDPAddrFromAddrPort(netip.AddrPortFrom(addr.Addr(), t.port()))); err != nil {
		_ = t.tcp.Close()
		return err
	}
	_ = t.udp.SetReadBuffer(packetBacklog) // a smaller one only loses more of a burst
	return nil
}

func (t *transport) port() uint16 { return t.tcp.Addr().(*net.TCPAddr).AddrPort().Port() }

func (t *transport) receivePackets(ctx context.Context) {
	buffer := make([]byte, math.MaxUint16)
	for ctx.Err() == nil {
		size, from, err := t.udp.ReadFrom(buffer)
		if err != nil {
			rest(ctx)
			continue
		}
		select {
		case t.packets <- &memberlist.Packet{Buf: t.screen.packet(bytes.Clone(buffer[:size])), From: from, Timestamp: time.Now()}:
		case <-ctx.Done():
		}
	}
}

func (t *transport) receiveStreams(ctx context.Context) {
	for ctx.Err() == nil {
		conn, err := t.tcp.Accept()
		if err != nil {
			rest(ctx)
			continue
		}
		select {
		case t.streams <- t.screen.incoming(conn):
		case <-ctx.Done():
			_ = conn.Close()
		}
	}
}

func rest(ctx context.Context) {
	select {
	case <-time.After(socketRest):
	case <-ctx.Done():
	}
}

func (t *transport) PacketCh() <-chan *memberlist.Packet { return t.packets }
func (t *transport) StreamCh() <-chan net.Conn           { return t.streams }

func (t *transport) FinalAdvertiseAddr(string, int) (net.IP, int, error) {
	return t.addr.Addr().AsSlice(), int(t.addr.Port()), nil
}

func (t *transport) WriteToAddress(packet []byte, to memberlist.Address) (time.Time, error) {
	return t.WriteTo(packet, to.Addr)
}

func (t *transport) DialAddressTimeout(to memberlist.Address, timeout time.Duration) (net.Conn, error) {
	return t.DialTimeout(to.Addr, timeout)
}

func (t *transport) WriteTo(packet []byte, addr string) (time.Time, error) {
	to, err := t.permit(addr)
	if err == nil {
		_, err = t.udp.WriteToUDPAddrPort(packet, to)
	}
	return time.Now(), err
}

func (t *transport) DialTimeout(addr string, timeout time.Duration) (net.Conn, error) {
	if _, err := t.permit(addr); err != nil {
		return nil, err
	}
	dialer := net.Dialer{Timeout: min(timeout, dialTimeout)}
	conn, err := dialer.DialContext(t.dialling, "tcp", addr)
	if err != nil {
		return nil, err
	}
	return watchedConn{Conn: t.screen.outgoing(conn), unwatch: context.AfterFunc(t.dialling, func() { _ = conn.Close() })}, nil
}

// permit returns the address if the node may talk to it.
func (t *transport) permit(addr string) (netip.AddrPort, error) {
	to, err := netip.ParseAddrPort(addr)
	if err == nil && !t.security.allows(to.Addr()) {
		err = errConfined
	}
	return to, err
}

func (t *transport) Shutdown() error {
	t.stop()
	defer t.receiving.Wait()
	return errors.Join(t.tcp.Close(), t.udp.Close())
}

type watchedConn struct {
	net.Conn
	unwatch func() bool
}

func (c watchedConn) Close() error {
	c.unwatch()
	return c.Conn.Close()
}
