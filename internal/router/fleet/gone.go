package fleet

import (
	"context"
	"errors"
	"net"
	"syscall"
	"time"

	"flotilla/internal/protocol/link"
)

const (
	// goneAfter is how long a worker's port must have turned every dial away. Gossip needs
	// longer the more workers have died, since it probes them one at a time.
	goneAfter    = 2 * time.Second
	probeTimeout = time.Second
)

var errOtherProcess = errors.New("another process now listens")

// isTurnedAway reports whether a dial has failed because the worker's machine says that it is not
// there. A frozen worker's port still accepts, and a partition gives no answer or another error.
func isTurnedAway(ctx context.Context, addr string, dialErr error) bool {
	switch {
	case errors.Is(dialErr, errOtherProcess):
		return true
	case errors.Is(dialErr, link.ErrSilent), errors.Is(dialErr, link.ErrVersion):
		return false
	}
	// ZeroMQ does not tell a refusal from an unreachable host.
	conn, err := (&net.Dialer{Timeout: probeTimeout}).DialContext(ctx, "tcp", addr)
	if err == nil {
		_ = conn.Close()
	}
	return errors.Is(err, syscall.ECONNREFUSED)
}

// absence follows the evidence that one life of a worker has ended.
type absence struct {
	since time.Time // of the dials that were turned away in a row; zero if the last was not
	gone  bool
	// disproved says that it has come back after it was taken for gone, as it may from behind a
	// firewall that rejects. It is not taken for gone again, so that the limit cannot toggle.
	disproved bool
}

func (a *absence) noteDial(turnedAway bool, now time.Time) {
	switch {
	case !turnedAway:
		a.since = time.Time{}
	case a.since.IsZero():
		a.since = now
	case now.Sub(a.since) >= goneAfter:
		a.conclude()
	}
}

func (a *absence) conclude() { a.gone = !a.disproved }

func (a *absence) noteLink() { *a = absence{disproved: a.disproved || a.gone} }

// markReplaced takes a worker for gone if another has linked at its address. Dialling cannot show
// that on an encrypted link, whose handshake fails before the other says who it is.
func markReplaced(peers map[string]*peer) {
	holders := map[string]*peer{}
	for _, p := range peers {
		if p.Conn != nil {
			holders[p.Addr] = p
		}
	}
	for _, p := range peers {
		if holder := holders[p.Addr]; holder != nil && p.Conn == nil && p.everLinked {
			p.absence.conclude()
		}
	}
}
