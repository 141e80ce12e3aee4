package fleet

import (
	"slices"

	"flotilla/internal/protocol"
)

// successor returns a worker that could take over now what a draining one offers, or nil. It errs
// towards nil, since a call that stays where it is loses nothing.
func (v *View) successor(leaving *Worker, offer *protocol.Offer) *Worker {
	workers := v.Workers
	if offer.Model != "" {
		model := v.Model(offer.Model)
		if model == nil {
			return nil
		}
		workers = model.Ready
	}
	at := slices.IndexFunc(workers, func(w *Worker) bool {
		serves := w.StartID != leaving.StartID && w.State == protocol.StateReady && w.Paused == "" && !w.Account.Statement().Resting
		fits := w.MaxModelLen >= offer.Limit && w.HasRoute(offer.Route)
		weights := w.WeightsOf(offer.Model)
		hasWeights := offer.Weights == nil || weights != nil && offer.Weights.Matches(weights)
		resumes := !offer.Begun || w.Engine == leaving.Engine && len(w.ResumeGaps) == 0
		return serves && fits && hasWeights && resumes
	})
	if at < 0 {
		return nil
	}
	return workers[at]
}

// reliefFor answers a worker's offer. One that cannot be read has no successor.
func (f *Fleet) reliefFor(p *peer, message []byte) (relief protocol.Relief, err error) {
	var offer protocol.Offer
	if err := protocol.Decode(message, &offer); err != nil {
		return relief, err
	}
	leaving, _ := f.Latest(&p.Worker)
	if successor := f.View().successor(leaving, &offer); successor != nil {
		relief.Successor = successor.Name
	}
	return relief, nil
}
