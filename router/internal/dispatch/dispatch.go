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
	"flotilla/protocol/jsonedit"
	"flotilla/router/internal/balance"
	"flotilla/router/internal/fleet"
)

// Job is a request that has been admitted.
type Job struct {
	// Request lacks its Work, which each attempt fills in.
	Request protocol.Request
	Route   protocol.Route
	Body    []byte
	// Fields holds what routing reads: the body if it is JSON, and otherwise `model` and `stream`.
	Fields *jsonedit.Object
	// Model is empty for a job that only StoredResponse directs.
	Model string
	// StoredResponse is the id of a response whose holder must serve the job.
	StoredResponse string
	Demand         balance.Demand
	Arrival        time.Time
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
	var holder string
	if job.StoredResponse != "" {
		if holder, result.End = d.findHolder(ctx, job); holder == "" {
			return result, ctx.Err()
		}
	}
	for {
		worker, lease := d.book(job, holder, declined)
		if worker == nil {
			if result.End == nil {
				result.End = d.unserved(job)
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
			Worker: worker.Name, WeightsVersion: worker.WeightsVersion, Waited: now.Sub(admitted), Dispatched: now.Sub(job.Arrival), Report: end.Report,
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

// book chooses a ready worker that has the job's route and fits its limit, or
// returns nil. If holder is set, only that worker will do.
func (d *Dispatcher) book(job *Job, holder string, except []string) (*fleet.Worker, *balance.Lease) {
	view := d.Fleet.View()
	candidates := view.Workers
	if job.Model != "" {
		model := view.Model(job.Model)
		if model == nil {
			return nil, nil
		}
		candidates = model.Ready
	}
	workers := make([]*fleet.Worker, 0, len(candidates))
	accounts := make([]*balance.Account, 0, len(candidates))
	for _, worker := range candidates {
		if worker.State == protocol.StateReady && worker.MaxModelLen >= job.Request.Limit && worker.HasRoute(job.Route) &&
			(holder == "" || worker.Name == holder) && !slices.Contains(except, worker.StartID) {
			workers, accounts = append(workers, worker), append(accounts, worker.Account)
		}
	}
	if len(workers) == 0 {
		return nil, nil
	}
	chosen, lease := d.Balancer.Book(accounts, job.Demand)
	return workers[chosen], lease
}

// unserved is the end of a job that no worker can take now.
func (d *Dispatcher) unserved(job *Job) *protocol.End {
	if model := d.Fleet.View().Model(job.Model); model != nil && model.LacksRoute(job.Route) {
		return protocol.EndWith(protocol.OutcomeRefused, apierror.New(http.StatusNotFound,
			"No engine that serves the model `%s` has the route %s.", job.Model, job.Route.Path))
	}
	return noWorker()
}

func noWorker() *protocol.End {
	return protocol.EndWith(protocol.OutcomeDeclined, apierror.New(http.StatusServiceUnavailable, "No worker is ready to serve this request. Try again shortly."))
}
