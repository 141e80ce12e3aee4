package dispatch

import (
	"slices"
	"time"

	"flotilla/internal/protocol"
	"flotilla/internal/router/fleet"
)

// unsafeTriesPerKind is how many workers of one kind are asked to continue a stream. One may
// fail by chance, as when it repeats the answer differently, but two speak for the rest.
const unsafeTriesPerKind = 2

// drawbacks ranks a worker for a part: it is a candidate only if none has a lower value.
type drawbacks int

const (
	smallerLimit drawbacks = 1 << iota // the answer may outgrow it
	triedBefore
	kindWasUnsafe // one like it could not continue the stream
)

// prospects is what the fleet offers a part.
type prospects struct {
	// candidates are the best of the workers that may take it now.
	candidates []*fleet.Worker
	// soon says that a ready worker, of a kind that has not found the stream unsafe, may take it in a moment.
	soon bool
	// hopeless says that the fleet is up, and yet none of its workers could take the part later either.
	hopeless bool
}

func (p *part) prospects(view *fleet.View) (found prospects) {
	workers := view.Workers
	if p.job.Model != "" {
		model := view.Model(p.job.Model)
		if model == nil {
			return found
		}
		workers = model.Workers
	}
	var least drawbacks
	anyReady, anyFit := false, false
	for _, worker := range workers {
		ready := worker.State == protocol.StateReady || p.job.Route.Dialect == protocol.DialectStoredResponse && worker.KeepsResponses()
		anyReady = anyReady || ready
		until, tried := p.tried[worker.StartID]
		if !p.fits(worker) || tried && until.IsZero() {
			continue
		}
		if anyFit = true; !ready {
			continue
		}
		rank := p.drawbacksOf(worker, tried)
		switch {
		case p.tried != nil && !p.mayRetryOn(worker), tried && time.Now().Before(until):
			found.soon = found.soon || rank < kindWasUnsafe
		case len(found.candidates) == 0 || rank < least:
			found.candidates, least = append(found.candidates[:0], worker), rank
		case rank == least:
			found.candidates = append(found.candidates, worker)
		}
	}
	found.hopeless = anyReady && !anyFit
	return found
}

func (p *part) drawbacksOf(worker *fleet.Worker, tried bool) (rank drawbacks) {
	if worker.MaxModelLen < p.limit {
		rank |= smallerLimit
	}
	if tried {
		rank |= triedBefore
	}
	if p.unsafeTries(worker) > 0 {
		rank |= kindWasUnsafe
	}
	return rank
}

// fits reports whether the worker could serve the part, if it is ready.
func (p *part) fits(worker *fleet.Worker) bool {
	return p.hasRoomOn(worker) && worker.HasRoute(p.job.Route) && (p.holder == "" || worker.Name == p.holder) &&
		p.mayHaveWeights(worker) && p.unsafeTries(worker) < unsafeTriesPerKind
}

// hasRoomOn lets a cut stream go to a worker below the job's limit, as long as another token fits there.
func (p *part) hasRoomOn(worker *fleet.Worker) bool {
	if worker.MaxModelLen >= p.limit {
		return true
	}
	prompt := p.progress.flow.PromptTokens
	if prompt == 0 {
		prompt = p.demand.Tokens()
	}
	return p.progress.relayed && prompt+p.progress.flow.OutputTokens < worker.MaxModelLen
}

// unsafeTries counts the workers of this one's kind that could not continue the stream.
func (p *part) unsafeTries(worker *fleet.Worker) (tries int) {
	for _, other := range p.unsafeOn {
		if other.Engine == worker.Engine && other.EngineVersion == worker.EngineVersion &&
			min(other.MaxModelLen, p.limit) == min(worker.MaxModelLen, p.limit) && slices.Equal(other.ResumeGaps, worker.ResumeGaps) {
			tries++
		}
	}
	return tries
}
