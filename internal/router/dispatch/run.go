package dispatch

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"flotilla/internal/metrics"
	"flotilla/internal/protocol"
	"flotilla/internal/protocol/apierror"
	"flotilla/internal/router/fleet"
	"flotilla/internal/router/quarantine"
	"flotilla/internal/router/scheduler"
)

// run is what the parts of one job share.
type run struct {
	*Dispatcher
	job       *Job
	accused   quarantine.Request
	admitted  time.Time
	timed     atomic.Bool // a part has had its first token
	followers followers

	mu sync.Mutex // guards fit while parts run
	// fit is what each part needs. It has weights once the job has several parts or any output.
	fit scheduler.Fit
}

func (d *Dispatcher) newRun(job *Job) *run {
	return &run{
		Dispatcher: d, job: job, admitted: time.Now(),
		accused: quarantine.Request{ID: job.Request.ID, Path: job.Request.Path, KeyName: job.Request.Owner, Body: job.Body},
		fit:     scheduler.Fit{Route: job.Route, PicksAdapter: protocol.PicksAdapter(job.Fields)},
	}
}

// ticket is the job's own, as it arrives.
func (r *run) ticket() scheduler.Ticket {
	return scheduler.Ticket{Tenant: r.job.Tenant, Priority: r.job.Priority, Bytes: r.job.Hold.Bytes(), Since: r.admitted, NoWorkerWait: r.NoWorkerWait}
}

// prepare fixes the job's model, limit and holder, or returns why it cannot be served.
func (r *run) prepare(ctx context.Context) (end *protocol.End) {
	if r.Quarantine.Standing(&r.accused) == quarantine.Banned {
		return r.banned()
	}
	if r.job.Route.Dialect != protocol.DialectStoredResponse {
		end = r.findModel(ctx)
	}
	if end == nil && r.job.StoredResponse != "" {
		r.fit.Holder, end = r.findHolder(ctx)
	}
	return end
}

// findModel waits for a model that may be about to arrive: one that is expected, any in a
// fleet that is empty or still being discovered, or an adapter that an engine has just found.
func (r *run) findModel(ctx context.Context) *protocol.End {
	field := r.job.Fields.Get("model")
	model, refusal := r.Fleet.View().Resolve(field)
	if model == nil && (!field.IsSet() || field.IsString()) {
		sought := scheduler.Sought{Model: strings.Clone(field.Text()), Expected: slices.Contains(r.ExpectedModels, field.Text())}
		for waited := false; model == nil && (!waited || refusal == nil || sought.Expected); waited = true {
			if err := r.Scheduler.Await(ctx, r.ticket(), sought); err != nil {
				return turnedAway(err)
			}
			model, refusal = r.Fleet.View().Resolve(field)
		}
	}
	if model == nil && refusal.Reason == apierror.ReasonUnknownModel {
		found, end := r.findAdapter(ctx, field.Text())
		if !found {
			return cmp.Or(end, protocol.EndWith(protocol.OutcomeRefused, refusal))
		}
		r.admitted = time.Now()
		ticket := r.ticket()
		ticket.Standing, ticket.NoWorkerWait = scheduler.Continuing, listingWait
		_ = r.Scheduler.Await(ctx, ticket, scheduler.Sought{Model: field.Text(), Expected: true}) // the view tells
		model = r.Fleet.View().Model(field.Text())
	}
	if model == nil {
		return protocol.EndWith(protocol.OutcomeRefused, refusal)
	}
	r.job.Model, r.fit.Model = model.ID, model.ID
	r.fit.Limit, r.fit.Length, r.fit.Provisional = model.Limit, model.Limit, len(model.Ready) == 0
	if view := r.Fleet.View(); view.LengthPolicy == fleet.LengthFit {
		r.fit.ByLength, r.fit.Limit, r.fit.Length = true, view.LimitOn(model, r.job.Route), lengthOn(r.job.Route)
	}
	return nil
}

// serveWhole runs a job as one part.
func (r *run) serveWhole(ctx context.Context, sink Sink, result *Result) error {
	p := r.newPart(r.job.Body, r.demandOf(r.job.Fields), sink)
	end, err := p.serve(ctx)
	result.End, result.Stats.Calls, result.Stats.Attempts = end, p.calls, len(p.calls)
	result.Flowed = metrics.Usage{Prompt: p.progress.flow.PromptTokens, Completion: p.progress.flow.OutputTokens}
	r.job.Model = cmp.Or(r.job.Model, p.engine.Model)
	if err != nil || end.Outcome != protocol.OutcomeServed || end.Report == nil {
		return err
	}
	result.Measured, result.Usage = true, end.Report.Usage
	if end.Report.Sequences == 1 && result.Usage != nil {
		r.Collector.ObservePrompt(metrics.Prompt{Engine: p.engine, Sequences: 1, MostTokens: result.Usage.Completion})
	}
	return nil
}
