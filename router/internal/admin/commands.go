package admin

import (
	"context"
	"net/http"
	"slices"
	"time"

	"flotilla/protocol"
	"flotilla/protocol/apierror"
	"flotilla/router/internal/fleet"
)

const commandTimeout = 5 * time.Second

// command passes an operator's order to the workers of a name. The worker keeps
// the state, so the order holds for every router.
func command(workers *fleet.Fleet, order protocol.Command) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(r.Context(), commandTimeout)
		defer cancel()
		name := r.PathValue("name")
		refusal := apierror.New(http.StatusNotFound, "There is no worker named %q. GET /workers lists them.", name)
		for _, worker := range workers.View().Workers {
			if worker.Name != name {
				continue
			}
			end, err := worker.Ask(ctx, fleet.Message{Kind: protocol.KindCommand, Data: []byte(order)})
			if err != nil || end.Outcome != protocol.OutcomeServed {
				refusal = apierror.New(http.StatusBadGateway, "Worker %s did not take the order to %s. Its state is %s.", name, order, worker.State)
				break
			}
			refusal = nil
			awaitEffect(ctx, workers, worker, order)
		}
		if refusal == nil {
			w.WriteHeader(http.StatusNoContent)
			return
		}
		writeError(w, refusal)
	}
}

// awaitEffect waits until this router's view shows the order, so that what the
// operator does next sees it too.
func awaitEffect(ctx context.Context, workers *fleet.Fleet, before *fleet.Worker, order protocol.Command) {
	pending := func(w *fleet.Worker) bool {
		return w.StartID == before.StartID && w.State != protocol.StateDraining &&
			(order == protocol.CommandDrain || w.Cordoned != (order == protocol.CommandCordon))
	}
	awaitView(ctx, workers, func(all []*fleet.Worker) bool { return !slices.ContainsFunc(all, pending) })
}
