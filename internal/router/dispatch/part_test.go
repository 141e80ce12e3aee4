package dispatch

import (
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"flotilla/internal/metrics"
	"flotilla/internal/protocol"
	"flotilla/internal/router/fleet"
	"flotilla/internal/router/scheduler"
)

// What a flow still holds is counted when the client turns out to have left.
func TestAServedPartLeavesNoGapsToCountAgain(t *testing.T) {
	d := New(Config{Collector: metrics.NewCollector(metrics.Buckets{}), Registry: prometheus.NewRegistry()})
	for outcome, wantLeft := range map[protocol.Outcome]bool{protocol.OutcomeServed: false, protocol.OutcomeCrashed: true} {
		p := &part{run: &run{Dispatcher: d, job: &Job{}}}
		p.progress.flow.Gaps = d.Collector.NewGaps()
		p.progress.flow.Gaps.Add(time.Millisecond)
		p.record(&leg{lease: &scheduler.Lease{Worker: &fleet.Worker{}}}, &protocol.End{Outcome: outcome, Report: &metrics.Report{}})
		if left := p.progress.flow.Gaps != nil; left != wantLeft {
			t.Errorf("%s: gaps are left: %t", outcome, left)
		}
	}
}
