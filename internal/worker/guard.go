package worker

import (
	"errors"
	"log/slog"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"flotilla/internal/protocol/link"
)

// guardLog counts what the links of a process turn away, and logs the first of each kind.
type guardLog struct {
	registry           *prometheus.Registry
	malformed, refused prometheus.Counter
	log                *slog.Logger

	toldOfVersion, toldOfSecret, toldOfHandshake atomic.Bool
}

func newGuardLog(log *slog.Logger) *guardLog {
	registry := prometheus.NewRegistry()
	counter := func(name, help string) prometheus.Counter {
		return promauto.With(registry).NewCounter(prometheus.CounterOpts{Name: name, Help: help})
	}
	return &guardLog{
		registry: registry, log: log,
		malformed: counter("flotilla_link_malformed_messages_total", "Messages from routers that could not be read."),
		refused:   counter("flotilla_link_refused_peers_total", "Peers that were turned away for their handshake, secret or protocol version."),
	}
}

// refuse does not block.
func (g *guardLog) refuse(cause error) {
	g.refused.Inc()
	told, advice := &g.toldOfHandshake, "turned away a connection to the link; if it was a router's, check --cluster-secret on both sides"
	switch {
	case errors.Is(cause, link.ErrVersion):
		told, advice = &g.toldOfVersion, "turned away a router of another release"
	case errors.Is(cause, link.ErrSecret):
		told, advice = &g.toldOfSecret, "turned away a router whose secret is not accepted; check --cluster-secret on both sides"
	}
	if !told.Swap(true) {
		go g.log.Warn(advice, "error", cause)
	}
}
