// Package dispatch runs a request on the fleet: it chooses a worker, relays the
// answer, and records what happened.
package dispatch

import (
	"context"
	"net/http"
	"slices"
	"time"

	"flotilla/metrics"
	"flotilla/protocol"
	"flotilla/protocol/apierror"
	"flotilla/router/internal/balance"
	"flotilla/router/internal/fleet"
)

// Job is a request that has been admitted.
type Job struct {
	// Request lacks its Work, which each attempt fills in.
	Request protocol.Request
	Body    []byte
	Model   string
	Demand  balance.Demand
	Arrival time.Time
}

// Sink takes a job's progress.
type Sink interface {
	// Dispatched is called when a worker has been chosen.
	Dispatched(worker string)
	// Event takes bytes of a stream, which are valid only during the call. If more
	// is set, further bytes follow at once. An error ends the job.
	Event(data []byte, more bool) error
}

// Result is how a job ended.
type Result struct {
	End   *protocol.End
	Stats metrics.Request
}

// Dispatcher is safe for concurrent use.
type Dispatcher struct {
	Fleet     *fleet.Fleet
	Balancer  *balance.Balancer
	Collector *metrics.Collector
}

// Run returns when the job has ended. Its error is the sink's or the context's,
// and means that the client has left.
func (d *Dispatcher) Run(ctx context.Context, job *Job, sink Sink) (Result, error) {
	result := Result{Stats: metrics.Request{Arrival: job.Arrival}}
	admitted := time.Now()
	// A worker that declines has not troubled its engine, so the next is asked.
	var declined []string
	for {
		worker, lease := d.book(job, declined)
		if worker == nil {
			if result.End == nil {
				result.End = noWorker(job.Model)
			}
			return result, nil
		}
		now := time.Now()
		end, err := attempt(ctx, job, worker, lease, sink)
		lease.Release()
		if err != nil {
			return result, err
		}
		if result.End = end; end.Outcome == protocol.OutcomeDeclined {
			declined = append(declined, worker.StartID)
			continue
		}
		result.Stats.Calls = append(result.Stats.Calls, metrics.Call{
			Worker: worker.Name, Waited: now.Sub(admitted), Dispatched: now.Sub(job.Arrival), Report: end.Report,
		})
		if report := end.Report; report != nil {
			d.Collector.Observe(metrics.Engine{Model: worker.BaseModel(), Worker: worker.Name}, report)
			if report.Timing.Prefill != nil {
				lease.Learn(*report.Timing.Prefill)
			}
		}
		return result, nil
	}
}

// book chooses a ready worker that fits the job's limit, or returns nil.
func (d *Dispatcher) book(job *Job, except []string) (*fleet.Worker, *balance.Lease) {
	model := d.Fleet.View().Model(job.Model)
	if model == nil {
		return nil, nil
	}
	workers := make([]*fleet.Worker, 0, len(model.Ready))
	accounts := make([]*balance.Account, 0, len(model.Ready))
	for _, worker := range model.Ready {
		if worker.MaxModelLen >= job.Request.Limit && !slices.Contains(except, worker.StartID) {
			workers, accounts = append(workers, worker), append(accounts, worker.Account)
		}
	}
	if len(workers) == 0 {
		return nil, nil
	}
	chosen, lease := d.Balancer.Book(accounts, job.Demand)
	return workers[chosen], lease
}

// noWorker is the end of a request for a model that nobody can serve now.
func noWorker(model string) *protocol.End {
	return protocol.EndWith(protocol.OutcomeDeclined, apierror.New(http.StatusServiceUnavailable, "No worker is ready to serve the model `%s`. Try again shortly.", model))
}
