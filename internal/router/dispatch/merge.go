package dispatch

import (
	"flotilla/internal/metrics"
	"flotilla/internal/router/split"
)

// merge makes the job's result of its parts, all of which have been served.
func (r *run) merge(plan *split.Plan, finished []finishedPart, result *Result) {
	bodies := make([][]byte, len(finished))
	result.Measured, result.Usage = true, &metrics.Usage{}
	longest := 0
	for i, part := range finished {
		bodies[i] = part.end.Body
		var usage *metrics.Usage
		if part.end.Report != nil {
			usage = part.end.Report.Usage
		}
		if result.Usage = addUsage(result.Usage, usage, i%plan.N == 0); result.Usage == nil {
			continue
		}
		if longest = max(longest, usage.Completion); i%plan.N == plan.N-1 {
			r.Collector.ObservePrompt(metrics.Prompt{Engine: part.engine, Sequences: plan.N, MostTokens: longest})
			longest = 0
		}
	}
	result.End = finished[0].end
	result.End.Body = plan.Merge(bodies)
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
