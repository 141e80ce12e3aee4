package probe

import (
	"cmp"
	"context"
	"io"
	"net"
	"time"

	"flotilla/internal/protocol"
)

// watchForRestarts holds an idle connection, which the death of an attached engine
// closes. Probes alone would find a dead engine late, and would miss one that is
// back before the next probe. Servers also close idle connections, but always at
// the same age.
func (m *Monitor) watchForRestarts(ctx context.Context) {
	url := m.config.Client.URL()
	if url.Scheme != "http" {
		return // a TLS server would log each as a failed handshake
	}
	address := net.JoinHostPort(url.Hostname(), cmp.Or(url.Port(), "80"))
	var lastAge time.Duration
	for rest := time.Duration(0); pause(ctx, rest, nil); {
		if seen, _ := m.snapshot(); seen.State != protocol.StateReady {
			rest = waitingInterval / 10
			continue
		}
		age := holdConnection(ctx, address)
		if age < time.Second {
			rest = min(max(2*rest, waitingInterval), time.Minute)
		} else {
			rest = 0
		}
		if age < time.Second || (age-lastAge).Abs() > age/10 {
			m.doubted.Store(true)
			m.wake.Raise()
		}
		lastAge = age
	}
}

// holdConnection returns how long the connection lasted.
func holdConnection(ctx context.Context, address string) time.Duration {
	conn, err := (&net.Dialer{Timeout: roundTimeout}).DialContext(ctx, "tcp", address)
	if err != nil {
		return 0
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	opened := time.Now()
	_, _ = io.Copy(io.Discard, conn)
	return time.Since(opened)
}
