package dispatch

import (
	"context"
	"net/http"
	"slices"
	"time"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/apierror"
	"flotilla/internal/router/balance"
	"flotilla/internal/router/fleet"
	"flotilla/internal/router/queue"
)

// claimWorker waits until a worker is booked for the part. If there will be none,
// it returns the part's end instead. last is the end of the previous attempt.
func (p *part) claimWorker(ctx context.Context, last *protocol.End) (worker *fleet.Worker, lease *balance.Lease, end *protocol.End) {
	busy, gaveUp, start := false, false, time.Now()
	err := p.awaitClaim(ctx, func() queue.Claim {
		// The budget may also be spent by others, while this part waits to try again.
		if last != nil && p.quarantine.holds(&p.digest) {
			end = quarantined()
			return queue.Settled
		}
		defer func(start time.Time) { p.series.picks.Observe(time.Since(start).Seconds()) }(time.Now())
		view := p.Fleet.View()
		p.learnWeights(view)
		p.followLimit(view.Model(p.job.Model))
		found := p.prospects(view)
		candidates := found.candidates
		if busy = len(candidates) > 0; !busy {
			if end = p.verdict(view, found, last); end != nil {
				return queue.Settled
			}
			if gaveUp = p.lacksWorkers(); gaveUp {
				return queue.Settled
			}
			return queue.NotForMe
		}
		// A paused worker is as good as full, but its cache is not worth waiting for.
		offered := len(candidates)
		candidates = slices.DeleteFunc(candidates, func(w *fleet.Worker) bool { return w.Paused != "" && p.job.Route.RunsModel() })
		var chosen int
		if chosen, lease = p.book(candidates, p.wait.total+time.Since(start)); lease != nil {
			worker = candidates[chosen]
			return queue.Settled
		}
		p.wait.sawFull = time.Now()
		if model := view.Model(p.job.Model); chosen == balance.AllFull && model != nil && offered == len(model.Ready) {
			p.noteLineFull(p.job.Model, p.wait.sawFull)
			return queue.LineFull
		}
		return queue.NotForMe
	})
	switch {
	case err == nil && !gaveUp:
		return worker, lease, end
	case last != nil && last.Outcome != protocol.OutcomeDeclined:
		return nil, nil, last
	}
	return nil, nil, turnedAway(err, busy)
}

// book runs under the queue's lock. Its results are those of Balancer.Book.
func (p *part) book(candidates []*fleet.Worker, waited time.Duration) (int, *balance.Lease) {
	if p.MaxConcurrent > 0 && p.running >= p.MaxConcurrent {
		return balance.AllFull, nil
	}
	accounts := make([]*balance.Account, len(candidates))
	for i, worker := range candidates {
		accounts[i] = worker.Account
	}
	chosen, lease := p.Balancer.Book(accounts, p.demand, waited)
	if lease == nil {
		return chosen, nil
	}
	p.running++
	p.request.Limit = p.limit
	p.activity.begin()
	if p.tried != nil {
		p.retrying[candidates[chosen].StartID]++
	}
	if p.request.Part != nil && p.weights == nil {
		p.weights = p.weightsOn(candidates[chosen])
	}
	if p.request.Weights = p.weights; p.weights == nil && p.request.Resumable {
		p.request.Weights = p.weightsOn(candidates[chosen])
	}
	return chosen, lease
}

// verdict returns the end of a part that has no candidate, or nil if it should wait.
func (p *part) verdict(view *fleet.View, found prospects, last *protocol.End) *protocol.End {
	hopeless := found.hopeless
	// An engine's own error is the answer unless another engine is there to ask.
	p.stranded = p.stranded || hopeless && p.weights != nil && (last == nil || !p.isEnginesAnswer(last))
	if hopeless && (last == nil || !p.isEnginesAnswer(last)) {
		if end := p.otherWeights(view); end != nil {
			return end
		}
	}
	if last != nil && (hopeless || last.Outcome == protocol.OutcomeUnsafe && !found.soon || p.isEnginesAnswer(last) && len(p.retrying) == 0) {
		return last
	}
	if !hopeless {
		return nil
	}
	if model := view.Model(p.job.Model); model != nil && !slices.ContainsFunc(model.Workers, func(w *fleet.Worker) bool { return w.HasRoute(p.job.Route) }) {
		return protocol.EndWith(protocol.OutcomeRefused, apierror.New(http.StatusNotFound,
			"No engine that serves the model `%s` has the route %s.", p.job.Model, p.job.Route.Path))
	}
	return protocol.EndWith(protocol.OutcomeDeclined, apierror.New(http.StatusServiceUnavailable,
		"The workers that this request needs have left the fleet. Try again."))
}
