package dispatch

import (
	"net/http"
	"slices"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/apierror"
	"flotilla/internal/router/fleet"
)

// weightsOn returns the weights that would serve the job on the worker, or nil if the job names no model.
func (r *run) weightsOn(worker *fleet.Worker) *protocol.Weights {
	weights := worker.WeightsOf(r.job.Model)
	if weights != nil && r.picksAdapter {
		return &protocol.Weights{Stamp: weights.Stamp}
	}
	return weights
}

// mayHaveWeights reports whether the worker is worth asking. It has the last word itself.
func (r *run) mayHaveWeights(worker *fleet.Worker) bool {
	if r.weights == nil {
		return true
	}
	theirs := worker.WeightsOf(r.job.Model)
	return theirs != nil && r.weights.MayMatch(theirs)
}

// learnWeights takes up a measurement that came after the job was bound. It runs under the queue's lock.
func (r *run) learnWeights(view *fleet.View) {
	if r.weights == nil || r.weights.Measured != nil {
		return
	}
	for _, worker := range view.Workers {
		if theirs := r.weightsOn(worker); theirs != nil && theirs.Stamp == r.weights.Stamp {
			r.weights = theirs
		}
	}
}

// otherWeights returns the end of a job for which the ready workers have the wrong weights, or
// nil if that is not what keeps it from them. It runs under the queue's lock.
func (r *run) otherWeights(view *fleet.View) *protocol.End {
	model := view.Model(r.job.Model)
	if r.weights == nil || model == nil {
		return nil
	}
	var differences []protocol.Difference
	for _, worker := range model.Ready {
		theirs := worker.WeightsOf(r.job.Model)
		if theirs == nil || r.weights.Matches(theirs) {
			return nil
		}
		if !r.picksAdapter {
			differences = append(differences, r.weights.Differences(theirs)...)
		}
	}
	if slices.Sort(differences); len(differences) > 0 {
		return notContinued("the workers that are left differ from the one that began it, in their " + protocol.JoinDifferences(slices.Compact(differences)))
	}
	return notContinued("no worker that is left is known to have the weights that began it")
}

func notContinued(reason string) *protocol.End {
	return protocol.EndWith(protocol.OutcomeUnsafe, apierror.New(http.StatusBadGateway,
		"The answer was cut off and cannot be continued safely, because %s. Send the request again.", reason))
}
