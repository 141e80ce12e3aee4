package scheduler

import (
	"slices"

	"flotilla/internal/protocol"
	"flotilla/internal/router/fleet"
)

// Under returns the fit as a view changes it: with the limit of the workers that will
// serve it, and with a measurement of its weights that came after it was bound to them.
func (f Fit) Under(view *fleet.View) Fit {
	model := view.Model(f.Model)
	switch {
	case f.Weights == nil && model != nil && f.ByLength:
		// Under a lower limit its answer could be cut shorter, only because a worker has left.
		if f.Provisional {
			f.Limit, f.Provisional = view.LimitOn(model, f.Route), len(model.Ready) == 0
		}
	case f.Weights == nil && model != nil:
		if f.Provisional || !slices.ContainsFunc(model.Workers, func(w *fleet.Worker) bool { return w.MaxModelLen >= f.Limit }) {
			f.Limit, f.Length = model.Limit, model.Limit
		}
		f.Provisional = len(model.Ready) == 0
	case f.Weights != nil && f.Weights.Measured == nil && !f.PicksAdapter:
		for _, worker := range view.Workers {
			if theirs := worker.WeightsOf(f.Model); theirs != nil && theirs.Stamp == f.Weights.Stamp {
				f.Weights = theirs
			}
		}
	}
	return f
}

// HasReady reports whether the model has a ready worker of the fit's versions, route and length.
func (f *Fit) HasReady(model *fleet.Model) bool {
	return slices.ContainsFunc(model.Versions, func(v fleet.Version) bool {
		return f.Versions.Has(v.Name) && slices.ContainsFunc(v.Ready, func(w *fleet.Worker) bool { return w.Fits(f.Model, f.Route, f.least(), nil) })
	})
}

// drawbacks ranks a worker for a call: it is a candidate only if none has a lower value.
type drawbacks int

const (
	smallerLimit drawbacks = 1 << iota // the answer may outgrow it
	disfavoured
	ofDisfavouredKind
	forPrefills // it is meant to run no request whole
)

// prospects is what the fleet offers a call.
type prospects struct {
	// candidates are the best of the ready workers that fit.
	candidates []*fleet.Worker
	// prefillers has, for each of them that has any, the best of those that could compute the prompt. Many share a team.
	prefillers map[*fleet.Worker]*fleet.Team
	// hopeless says that the fleet is up, and yet none of its workers would fit later either.
	hopeless bool
}

func (f *Fit) prospects(view *fleet.View) (found prospects) {
	workers := view.Workers
	if f.Model != "" {
		model := view.Model(f.Model)
		if model == nil {
			return found
		}
		workers = model.Workers
	}
	var able []*fleet.Worker
	anyReady, anyFit := false, false
	for _, worker := range workers {
		if !f.Versions.Has(worker.WeightsVersion) {
			continue
		}
		ready, fits := f.isReady(worker), f.fits(worker)
		anyReady, anyFit = anyReady || ready, anyFit || fits && f.mayAnswer(worker)
		if ready && fits {
			able = append(able, worker)
		}
	}
	found.prefillers = f.prefillers(workers)
	found.candidates = best(slices.DeleteFunc(able, func(w *fleet.Worker) bool {
		return !f.mayAnswer(w) || f.needsPrefiller(w) && found.prefillers[w] == nil
	}), f.drawbacksOf)
	found.hopeless = anyReady && !anyFit
	return found
}

// best keeps the workers with the least drawbacks.
func best(workers []*fleet.Worker, drawbacksOf func(*fleet.Worker) drawbacks) []*fleet.Worker {
	var least drawbacks
	kept := workers[:0]
	for _, worker := range workers {
		switch rank := drawbacksOf(worker); {
		case len(kept) == 0 || rank < least:
			kept, least = append(kept[:0], worker), rank
		case rank == least:
			kept = append(kept, worker)
		}
	}
	return kept
}

func (f *Fit) isReady(worker *fleet.Worker) bool {
	return worker.State == protocol.StateReady || f.Route.Dialect == protocol.DialectStoredResponse && worker.KeepsResponses()
}

// fits reports whether the worker could serve the call, once it is ready.
func (f *Fit) fits(worker *fleet.Worker) bool {
	switch {
	case f.Holder != "" && worker.Name != f.Holder, f.Barred.names(worker), f.Barred.hasKindOf(worker, f.Limit):
		return false
	case f.Holder != "" && worker.State == protocol.StateStarting:
		return true // it has yet to say what it has
	}
	return worker.Fits(f.Model, f.Route, f.least(), f.Weights)
}

func (f *Fit) drawbacksOf(worker *fleet.Worker) (rank drawbacks) {
	if worker.MaxModelLen < f.wanted() {
		rank |= smallerLimit
	}
	if f.Disfavoured.names(worker) {
		rank |= disfavoured
	}
	if f.Disfavoured.hasKindOf(worker, f.Limit) {
		rank |= ofDisfavouredKind
	}
	if worker.Role == protocol.RolePrefill {
		rank |= forPrefills
	}
	return rank
}
