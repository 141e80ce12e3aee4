package cluster

import (
	"errors"
	"fmt"

	"github.com/prometheus/client_golang/prometheus"
)

// The outcomes of a join.
const (
	joinOK     = "ok"
	joinFailed = "failed"
)

type counters struct {
	badRecords prometheus.Counter
	dropped    prometheus.Counter
	joins      *prometheus.CounterVec
}

func newCounters() counters {
	c := counters{
		badRecords: prometheus.NewCounter(prometheus.CounterOpts{
			Name: "flotilla_cluster_bad_records_total",
			Help: "Gossip records that were unreadable, and whose node was ignored.",
		}),
		dropped: prometheus.NewCounter(prometheus.CounterOpts{
			Name: "flotilla_cluster_dropped_messages_total",
			Help: "Gossip packets and connections that were malformed, or of another secret or cluster name.",
		}),
		joins: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "flotilla_cluster_joins_total",
			Help: "Attempts to join a seed or a recently seen router, by outcome: ok or failed.",
		}, []string{"outcome"}),
	}
	// A series that appears with its first count hides that count from increase().
	c.joins.WithLabelValues(joinOK)
	c.joins.WithLabelValues(joinFailed)
	return c
}

// register takes over the counters that another node of the process has registered.
func (c *counters) register(reg prometheus.Registerer) error {
	if reg == nil {
		return nil
	}
	if err := errors.Join(share(reg, &c.badRecords), share(reg, &c.dropped), share(reg, &c.joins)); err != nil {
		return fmt.Errorf("register cluster metrics: %w", err)
	}
	return nil
}

func share[C prometheus.Collector](reg prometheus.Registerer, collector *C) error {
	err := reg.Register(*collector)
	if known, ok := errors.AsType[prometheus.AlreadyRegisteredError](err); ok {
		if existing, ok := known.ExistingCollector.(C); ok {
			*collector = existing
			return nil
		}
	}
	return err
}
