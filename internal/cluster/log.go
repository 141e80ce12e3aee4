package cluster

import (
	"log"
	"log/slog"
	"regexp"
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"flotilla/internal/printable"
)

// droppedMessage matches what memberlist logs when it drops a packet or a connection
// that it cannot decrypt or read. It has no other way to tell.
var droppedMessage = regexp.MustCompile(`^\[(ERR|WARN)\] memberlist: (failed to receive|discarding|Decrypt packet failed|` +
	`Failed to (decode|decompress|read remote state)|Got invalid checksum|missing message type|(msg|Message) type|` +
	`Received invalid msgType|cannot decode label|label header)`)

// newGossipLog passes memberlist's log to slog at debug level. What memberlist
// calls an error is routine here, such as a port scan or a probe of a node that
// has gone, and it repeats. What an operator can act on is logged elsewhere, once.
func newGossipLog(to *slog.Logger, dropped prometheus.Counter) *log.Logger {
	return log.New(gossipLogWriter{to, dropped}, "", 0)
}

type gossipLogWriter struct {
	log     *slog.Logger
	dropped prometheus.Counter
}

func (w gossipLogWriter) Write(line []byte) (int, error) {
	if droppedMessage.Match(line) {
		w.dropped.Inc()
	}
	w.log.Debug("memberlist", "detail", printable.Start(strings.Replace(strings.TrimSpace(string(line)), " memberlist:", "", 1), maxQuoted))
	return len(line), nil
}
