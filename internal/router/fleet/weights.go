package fleet

import (
	"log/slog"
	"slices"

	"flotilla/internal/protocol"
)

// Variant is the workers of one model that have the same weights, tokenizer and template.
type Variant struct {
	Workers []string `json:"workers"`
	// Measured is false for workers that are only not known to differ. They share no answer.
	Measured bool `json:"measured"`
	// DiffersIn is how it differs from the model's first variant.
	DiffersIn []protocol.Difference `json:"differs_in,omitempty"`

	weights *protocol.Weights // those of its first worker
}

// Variants groups the model's workers. The largest group that is measured comes first.
func (m *Model) Variants() []Variant {
	variants := []Variant{}
	for _, worker := range m.Workers {
		weights := worker.WeightsOf(m.ID)
		if weights == nil {
			continue
		}
		measured := weights.Measured != nil
		at := slices.IndexFunc(variants, func(v Variant) bool { return v.Measured == measured && len(v.weights.Differences(weights)) == 0 })
		if at < 0 {
			at, variants = len(variants), append(variants, Variant{Measured: measured, weights: weights})
		}
		variants[at].Workers = append(variants[at].Workers, worker.Name)
	}
	slices.SortStableFunc(variants, func(a, b Variant) int {
		switch {
		case a.Measured == b.Measured:
			return len(b.Workers) - len(a.Workers)
		case a.Measured:
			return -1
		}
		return 1
	})
	for i := range variants {
		variants[i].DiffersIn = variants[0].weights.Differences(variants[i].weights)
	}
	return variants
}

// logVariants warns, when a model has gained a ready worker, if its workers differ. It leaves
// adapters out, of which there may be thousands.
func logVariants(log *slog.Logger, before, model *Model) {
	if model.Parent != "" || len(model.Ready) < 2 || before != nil && len(before.Ready) >= len(model.Ready) {
		return
	}
	for _, variant := range model.Variants() {
		if len(variant.DiffersIn) > 0 {
			log.Warn("workers of one model differ; no answer will move between them", "model", model.ID, "workers", variant.Workers, "differs_in", variant.DiffersIn)
		}
	}
}
