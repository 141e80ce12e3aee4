package fleet

import (
	"slices"
	"sync"

	"flotilla/internal/protocol"
)

// LengthPolicy says how the limits of a model's workers make its fleet limit.
type LengthPolicy string

// The values of --length-policy.
const (
	// LengthMin takes the smallest, so that every worker can serve every request.
	LengthMin LengthPolicy = "min"
	// LengthFit takes the largest, and a request goes only to workers that can hold it.
	LengthFit LengthPolicy = "fit"
)

// prefers reports whether a worker's limit sets the model's in place of another's.
func (p LengthPolicy) prefers(limit, other int) bool {
	if p == LengthFit {
		return limit > other
	}
	return limit < other
}

// memo keeps the answers that take a look at each worker, so that a request need not.
type memo[Question comparable, Answer any] struct{ answers sync.Map }

func (m *memo[Question, Answer]) get(question Question, find func() Answer) Answer {
	answer, known := m.answers.Load(question)
	if !known {
		answer, _ = m.answers.LoadOrStore(question, find())
	}
	return answer.(Answer)
}

type modelRoute struct {
	model *Model
	route protocol.Route
}

type placement struct {
	modelRoute
	worker *Worker
}

// LimitOn returns the limit of a request for one of the view's models. Under LengthFit that
// is below the model's if only its smaller workers have the route.
func (v *View) LimitOn(model *Model, route protocol.Route) int {
	if v.LengthPolicy != LengthFit {
		return model.Limit
	}
	return v.limits.get(modelRoute{model, route}, func() (largest int) {
		for _, worker := range model.Workers {
			if worker.HasRoute(route) {
				largest = max(largest, worker.MaxModelLen)
			}
		}
		if largest == 0 {
			return model.Limit
		}
		return min(largest, model.Limit)
	})
}

// LargerThan says what the model's other workers could do for an answer that outgrows this one.
// One that is not ready counts, since it may be by then.
func (v *View) LargerThan(small *Worker, modelID string, route protocol.Route) protocol.Larger {
	model := v.Model(modelID)
	if model == nil {
		return protocol.LargerAbsent
	}
	limit := v.LimitOn(model, route)
	return v.larger.get(placement{modelRoute{model, route}, small}, func() protocol.Larger {
		found := protocol.LargerAbsent
		for _, worker := range model.Workers {
			switch {
			case worker.MaxModelLen <= small.MaxModelLen || !worker.HasRoute(route) || !worker.ServesAlone() && !worker.Decodes():
			case worker.MaxModelLen >= limit && worker.continuesLike(small, modelID):
				return protocol.LargerContinues
			default:
				found = protocol.LargerRestarts
			}
		}
		return found
	})
}

// continuesLike reports whether w could go on with each of another's streams that the other could itself.
func (w *Worker) continuesLike(other *Worker, modelID string) bool {
	hasFurtherGap := slices.ContainsFunc(w.ResumeGaps, func(gap protocol.ResumeGap) bool { return !slices.Contains(other.ResumeGaps, gap) })
	began, own := other.WeightsOf(modelID), w.WeightsOf(modelID)
	return w.Engine == other.Engine && !hasFurtherGap && began != nil && own != nil && began.MayMatch(own)
}
