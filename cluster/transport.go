package cluster

import (
	"context"
	"fmt"
	"log"
	"net"
	"net/netip"
	"strings"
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
)

// transport is memberlist's own, with outgoing connections that can be cut:
// otherwise a silent seed would hold up Close for the whole TCP timeout. All
// that it receives passes through a screen.
type transport struct {
	*memberlist.NetTransport
	security   Security
	screen     *screen
	stopScreen func()
	open       context.Context
	hangUp     context.CancelFunc // ends outgoing connections, present and future
}

func listen(cfg Config, logger *log.Logger) (*transport, error) {
	inner, err := bindPorts(cfg.Address.Bind, cfg.Port, logger)
	if err != nil {
		return nil, err
	}
	t := &transport{NetTransport: inner, security: cfg.Security, screen: newScreen(cfg.ClusterName, cfg.Security.Secrets != nil)}
	t.open, t.hangUp = context.WithCancel(context.Background())
	ctx, cancel := context.WithCancel(context.Background())
	var screening sync.WaitGroup
	screening.Go(func() { t.screen.run(ctx, inner) })
	t.stopScreen = func() {
		cancel()
		screening.Wait()
	}
	return t, nil
}

func bindPorts(bind netip.Addr, port int, logger *log.Logger) (*memberlist.NetTransport, error) {
	conf := &memberlist.NetTransportConfig{BindAddrs: []string{bind.String()}, BindPort: port, Logger: logger}
	for try := 1; ; try++ {
		inner, err := memberlist.NewNetTransport(conf)
		switch {
		case err == nil:
			return inner, nil
		case mentions(err, syscall.EADDRINUSE) && port == 0 && try < freePortTries:
			continue
		case mentions(err, syscall.EADDRINUSE):
			return nil, fmt.Errorf("gossip port %d is in use on %s: stop what uses it, or change --gossip-port", port, bind)
		case mentions(err, syscall.EADDRNOTAVAIL):
			return nil, fmt.Errorf("%s is not an address of this machine: change --cluster-host", bind)
		default:
			return nil, fmt.Errorf("%w: check --cluster-host and --gossip-port", err)
		}
	}
}

// mentions stands in for errors.Is, since memberlist flattens causes into text.
func mentions(err, cause error) bool {
	return strings.Contains(err.Error(), cause.Error())
}

func (t *transport) PacketCh() <-chan *memberlist.Packet { return t.screen.packets }
func (t *transport) StreamCh() <-chan net.Conn           { return t.screen.streams }

func (t *transport) DialAddressTimeout(addr memberlist.Address, timeout time.Duration) (net.Conn, error) {
	if to, _ := netip.ParseAddrPort(addr.Addr); !t.security.allows(to.Addr()) {
		return nil, errConfined
	}
	dialer := net.Dialer{Timeout: min(timeout, dialTimeout)}
	conn, err := dialer.DialContext(t.open, "tcp", addr.Addr)
	if err != nil {
		return nil, err
	}
	return watchedConn{Conn: t.screen.outgoing(conn), unwatch: context.AfterFunc(t.open, func() { _ = conn.Close() })}, nil
}

func (t *transport) Shutdown() error {
	t.hangUp()
	defer t.stopScreen() // last, because the listeners wait for what they have taken to be passed on
	return t.NetTransport.Shutdown()
}

type watchedConn struct {
	net.Conn
	unwatch func() bool
}

func (c watchedConn) Close() error {
	c.unwatch()
	return c.Conn.Close()
}
