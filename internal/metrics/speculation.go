package metrics

import "slices"

// steps returns the number of verify steps, if the engine told it.
func (s *Speculation) steps() (count int, known bool) {
	for _, steps := range s.Histogram {
		count += steps
	}
	return count, len(s.Histogram) > 0
}

// hasStepDetail reports whether the per-step arrays cover every step.
func (s *Speculation) hasStepDetail() bool {
	steps, known := s.steps()
	return known && len(s.StepAccepted) == steps && len(s.StepDrafted) == steps
}

// mergeSpeculation adds the counts of two sequences; nil is one that did not
// speculate. The counts are the same in any order and grouping. What only one
// side knows is unknown for both.
func mergeSpeculation(a, b *Speculation) *Speculation {
	if a == nil {
		return b
	}
	if b == nil {
		return a
	}
	sum := &Speculation{Drafted: a.Drafted + b.Drafted, Accepted: a.Accepted + b.Accepted}
	if len(a.Histogram) > 0 && len(b.Histogram) > 0 {
		sum.Histogram = addPadded(slices.Clone(a.Histogram), b.Histogram)
	}
	if a.hasStepDetail() && b.hasStepDetail() {
		sum.StepAccepted = slices.Concat(a.StepAccepted, b.StepAccepted)
		sum.StepDrafted = slices.Concat(a.StepDrafted, b.StepDrafted)
	}
	return sum
}

// addPadded adds counts to sum, which grows to fit.
func addPadded(sum, counts []int) []int {
	for i, count := range counts {
		if i == len(sum) {
			sum = append(sum, 0)
		}
		sum[i] += count
	}
	return sum
}
