package dispatch

import (
	"github.com/prometheus/client_golang/prometheus"

	"flotilla/internal/protocol"
	"flotilla/internal/router/fleet"
)

var (
	roleLabels = []string{"model_name", "role"}

	roleReadyDesc     = prometheus.NewDesc("flotilla_role_ready_workers", "Ready workers of each role.", roleLabels, nil)
	roleQueuedDesc    = prometheus.NewDesc("flotilla_role_queued_tokens", "Prompt tokens that await their prefill on the workers of each role, from all routers.", roleLabels, nil)
	roleSequencesDesc = prometheus.NewDesc("flotilla_role_sequences", "Sequences in flight on the workers of each role, from all routers.", roleLabels, nil)
	roleWaitingDesc   = prometheus.NewDesc("flotilla_role_requests_waiting", "Requests that wait in the router, by the role that they lack.", roleLabels, nil)
)

// collectRoles gives each model in waiting its series for every role, so that a pool without workers has zeros.
func (s *series) collectRoles(out chan<- prometheus.Metric, waiting map[string]int) {
	if !s.dispatcher.Collector.HasRoles() {
		return
	}
	show := func(desc *prometheus.Desc, value int, model string, role protocol.Role) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, float64(value), model, string(role))
	}
	view := s.dispatcher.Fleet.View()
	pools, forPrefill := view.Pools(), s.dispatcher.Scheduler.WaitingForPrefill()
	for model, count := range waiting {
		// The two counts are of different moments.
		prefill := min(forPrefill[model], count)
		show(roleWaitingDesc, prefill, model, protocol.RolePrefill)
		show(roleWaitingDesc, count-prefill, model, protocol.RoleDecode)
		if known := view.Model(model); model == "" || known != nil && known.Parent != "" {
			continue
		}
		for _, role := range fleet.Roles {
			pool := pools[fleet.PoolName{Model: model, Role: role}]
			show(roleReadyDesc, pool.Ready, model, role)
			show(roleQueuedDesc, pool.QueuedTokens, model, role)
			show(roleSequencesDesc, pool.Sequences, model, role)
		}
	}
}
