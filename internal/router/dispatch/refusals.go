package dispatch

import (
	"errors"
	"net/http"
	"slices"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/apierror"
	"flotilla/internal/router/fleet"
	"flotilla/internal/router/quarantine"
	"flotilla/internal/router/retry"
	"flotilla/internal/router/scheduler"
)

// turnedAway is the end of a job whose wait in the queue failed.
func turnedAway(err error) *protocol.End {
	refusal := apierror.New(http.StatusServiceUnavailable,
		"No worker became ready for this request within the router's --no-worker-timeout or --queue-timeout. Try again shortly.")
	switch {
	case errors.Is(err, scheduler.ErrFull):
		refusal = apierror.New(http.StatusTooManyRequests,
			"The fleet is busy, and the router's queue is at its --queue-size or holds half of --max-held-bytes. Try again shortly.").Because(apierror.ReasonQueueFull)
	case errors.Is(err, scheduler.ErrBusy):
		refusal = apierror.New(http.StatusServiceUnavailable,
			"The fleet is busy: no worker had room within the router's --queue-timeout. Try again shortly.").Because(apierror.ReasonQueueTimeout)
	}
	return protocol.EndWith(protocol.OutcomeDeclined, refusal)
}

// unplaced is the end of an attempt for which the scheduler had no worker.
func unplaced(err error, fit scheduler.Fit, view *fleet.View) retry.End {
	switch {
	case errors.Is(err, scheduler.ErrNoWorker):
		return retry.End{Source: retry.NoWorker, Reply: turnedAway(err)}
	case !errors.Is(err, scheduler.ErrNoFit):
		return retry.End{Source: retry.Queue, Reply: turnedAway(err)}
	}
	model := view.Model(fit.Model)
	if reason := otherWeights(fit.Under(view), model); reason != "" {
		return retry.End{Source: retry.OtherWeights, Reply: retry.NotContinued(reason)}
	}
	if model != nil && !slices.ContainsFunc(model.Workers, func(w *fleet.Worker) bool { return w.HasRoute(fit.Route) }) {
		return retry.End{Source: retry.NoFit, Reply: protocol.EndWith(protocol.OutcomeRefused, apierror.New(http.StatusNotFound,
			"No engine that serves the model `%s` has the route %s.", fit.Model, fit.Route.Path))}
	}
	return retry.End{Source: retry.NoFit, Reply: protocol.EndWith(protocol.OutcomeDeclined, apierror.New(http.StatusServiceUnavailable,
		"The workers that this request needs have left the fleet. Try again."))}
}

// otherWeights says how the ready workers' weights differ from the fit's, or "" if that is not what rules them out.
func otherWeights(fit scheduler.Fit, model *fleet.Model) string {
	if fit.Weights == nil || model == nil {
		return ""
	}
	var differences []protocol.Difference
	for _, worker := range model.Ready {
		theirs := worker.WeightsOf(fit.Model)
		if theirs == nil || fit.Weights.Matches(theirs) {
			return ""
		}
		if !fit.PicksAdapter {
			differences = append(differences, fit.Weights.Differences(theirs)...)
		}
	}
	if slices.Sort(differences); len(differences) > 0 {
		return "the workers that are left differ from the one that began it, in their " + protocol.JoinDifferences(slices.Compact(differences))
	}
	return "no worker that is left is known to have the weights that began it"
}

func pickedAdapterOnPair() *protocol.End {
	return protocol.EndWith(protocol.OutcomeRefused, apierror.New(http.StatusBadRequest,
		"Two engines share each request for this model, and nothing shows that `lora_path` means the same to both. Name the adapter in `model`.").About("lora_path"))
}

// banned has a status that clients do not retry.
func (r *run) banned() *protocol.End {
	return protocol.EndWith(protocol.OutcomeRefused, apierror.New(http.StatusUnprocessableEntity,
		"Several engines went down while they ran this request, so the same request is refused for %v. Change it, or look in the engines' logs. An operator can lift the ban with: flotilla unban %s",
		quarantine.Memory, r.accused.Digest()).Because(apierror.ReasonQuarantined))
}
