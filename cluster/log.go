package cluster

import (
	"log"
	"log/slog"
	"strings"
)

// newGossipLog passes memberlist's log to slog at debug level. What memberlist
// calls an error is routine here, such as a port scan or a probe of a node that
// has gone, and it repeats. What an operator can act on is logged elsewhere, once.
func newGossipLog(to *slog.Logger) *log.Logger {
	return log.New(gossipLogWriter{to}, "", 0)
}

type gossipLogWriter struct{ log *slog.Logger }

func (w gossipLogWriter) Write(line []byte) (int, error) {
	w.log.Debug("memberlist", "detail", strings.Replace(strings.TrimSpace(string(line)), " memberlist:", "", 1))
	return len(line), nil
}
