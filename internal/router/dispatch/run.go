package dispatch

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"flotilla/internal/metrics"
	"flotilla/internal/protocol"
	"flotilla/internal/protocol/apierror"
	"flotilla/internal/router/fleet"
	"flotilla/internal/router/queue"
)

// run is what the parts of one job share.
type run struct {
	*Dispatcher
	job      *Job
	digest   digest
	admitted time.Time
	holder   string // the only worker that can serve, if there is one
	activity activity
	timed    atomic.Bool // a part has had its first token
	// picksAdapter keeps the job on one engine; see protocol.PicksAdapter.
	picksAdapter bool

	// Queue's lock guards the rest.

	// limit is the fleet limit that the job is judged by. It is provisional while its
	// model has had no ready worker since it was set.
	limit       int
	provisional bool
	// weights is what the job is bound to once it has several parts or any output, or nil.
	weights *protocol.Weights
	// retrying counts the parts that are on each worker for a further attempt.
	retrying map[string]int
	relayed  bool // the client has some of the answer
	stranded bool // no worker with the job's weights is left
}

// mayRetryOn reports whether a retry may go to the worker. Parts retry on one
// worker at a time, so that together they bring down no more than one would.
func (r *run) mayRetryOn(worker *fleet.Worker) bool {
	return len(r.retrying) == 0 || r.retrying[worker.StartID] > 0
}

// followLimit lets a job take the limit of the workers that will serve it, if those that
// it was admitted for are gone. A job that is bound to what it has begun keeps its limit.
func (r *run) followLimit(model *fleet.Model) {
	if model == nil || r.weights != nil {
		return
	}
	if r.provisional || !slices.ContainsFunc(model.Workers, func(w *fleet.Worker) bool { return w.MaxModelLen >= r.limit }) {
		r.limit = model.Limit
	}
	r.provisional = len(model.Ready) == 0
}

// prepare fixes the job's model, limit and holder, or returns why it cannot be served.
func (r *run) prepare(ctx context.Context) *protocol.End {
	job := r.job
	r.picksAdapter = protocol.PicksAdapter(job.Fields)
	if r.quarantine.holds(&r.digest) {
		return quarantined()
	}
	if job.Route.Dialect != protocol.DialectStoredResponse {
		if end := r.awaitModel(ctx, time.Time{}); end != nil {
			return end
		}
	}
	var end *protocol.End
	if job.StoredResponse != "" {
		r.holder, end = r.findHolder(ctx, job)
	}
	return end
}

// awaitModel fixes the job's model and limit. It waits for a model that may be about
// to arrive: one that is expected, any in an empty fleet, or an adapter that an engine has found
// and that is due to be listed by listedBy. That is the zero time until engines have been asked.
func (r *run) awaitModel(ctx context.Context, listedBy time.Time) *protocol.End {
	job, field := r.job, r.job.Fields.Get("model")
	expected := slices.Index(r.ExpectedModels, field.Text())
	var refusal *apierror.Error
	ticket := r.ticket(r.admitted, func() queue.Claim {
		switch model, err := r.Fleet.View().Resolve(field); {
		case model != nil:
			job.Model, r.limit, r.provisional = model.ID, model.Limit, len(model.Ready) == 0
		case time.Now().Before(listedBy):
			return queue.NotForMe
		case err != nil && expected < 0:
			refusal = err
		case time.Since(r.admitted) <= r.NoWorkerWait:
			return queue.NotForMe
		}
		return queue.Settled
	})
	// Any other name is the client's text, and a line's name becomes a label.
	if expected >= 0 {
		ticket.Line = r.ExpectedModels[expected]
	}
	switch err := r.Queue.Wait(ctx, ticket); {
	case refusal != nil && refusal.Reason == apierror.ReasonUnknownModel && listedBy.IsZero():
		found, end := r.findAdapter(ctx, field.Text())
		if !found {
			return cmp.Or(end, protocol.EndWith(protocol.OutcomeRefused, refusal))
		}
		r.admitted = time.Now()
		return r.awaitModel(ctx, r.admitted.Add(listingWait))
	case refusal != nil:
		return protocol.EndWith(protocol.OutcomeRefused, refusal)
	case job.Model == "":
		return turnedAway(err, false)
	}
	return nil
}

func (r *run) ticket(since time.Time, claim func() queue.Claim) queue.Ticket {
	return queue.Ticket{Line: r.job.Model, Tenant: r.job.Tenant, Priority: r.job.Priority, Bytes: r.job.Hold.Bytes(), Since: since, Claim: claim}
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

// turnedAway is the end of a job whose wait in the queue failed.
func turnedAway(err error, workersExist bool) *protocol.End {
	refusal := apierror.New(http.StatusServiceUnavailable,
		"No worker became ready for this request within the router's --no-worker-timeout. Try again shortly.")
	switch {
	case errors.Is(err, queue.ErrFull):
		refusal = apierror.New(http.StatusTooManyRequests,
			"The fleet is busy, and the router's queue is at its --queue-size or holds half of --max-held-bytes. Try again shortly.").Because(apierror.ReasonQueueFull)
	case workersExist:
		refusal = apierror.New(http.StatusServiceUnavailable,
			"The fleet is busy: no worker had room within the router's --queue-timeout. Try again shortly.").Because(apierror.ReasonQueueTimeout)
	}
	return protocol.EndWith(protocol.OutcomeDeclined, refusal)
}

// addUsage adds a part's tokens to a sum that starts as zero. One unknown part
// makes the sum nil.
func addUsage(sum, part *metrics.Usage, withPrompt bool) *metrics.Usage {
	if sum == nil || part == nil {
		return nil
	}
	if sum.Completion += part.Completion; withPrompt {
		sum.Prompt += part.Prompt
	}
	return sum
}
