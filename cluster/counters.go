package cluster

import (
	"errors"
	"fmt"

	"github.com/prometheus/client_golang/prometheus"
)

type counters struct {
	badRecords prometheus.Counter
	joins      *prometheus.CounterVec
}

func newCounters() counters {
	return counters{
		badRecords: prometheus.NewCounter(prometheus.CounterOpts{
			Name: "flotilla_cluster_bad_records_total",
			Help: "Gossip records that were unreadable, and whose node was ignored.",
		}),
		joins: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "flotilla_cluster_joins_total",
			Help: "Attempts to join a seed or a recently seen router, by outcome: ok or failed.",
		}, []string{"outcome"}),
	}
}

func (c counters) register(reg prometheus.Registerer) error {
	if reg == nil {
		return nil
	}
	if err := errors.Join(reg.Register(c.badRecords), reg.Register(c.joins)); err != nil {
		return fmt.Errorf("register cluster metrics: %w", err)
	}
	return nil
}
