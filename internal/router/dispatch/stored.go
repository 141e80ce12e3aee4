package dispatch

import (
	"bytes"
	"context"
	"net/http"
	"slices"
	"sync"
	"time"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/apierror"
	"flotilla/internal/router/fleet"
	"flotilla/internal/router/scheduler"
)

const searchTimeout = 5 * time.Second

var fetchRoute = protocol.Route{Method: http.MethodGet, Path: "/v1/responses/{id}"}

// findHolder returns the name of the worker that holds the job's stored response. A router
// that has just started first waits until it can tell.
func (r *run) findHolder(ctx context.Context) (string, *protocol.End) {
	job, id := r.job, protocol.ResponseID(r.job.StoredResponse)
	if id.OwnedBy(job.Request.Owner) && id.FitsPath() {
		if err := r.Scheduler.Await(ctx, r.ticket(), scheduler.Sought{Response: id}); err != nil {
			return "", turnedAway(err)
		}
	}
	workers := r.Fleet.View().Workers
	switch {
	case !id.OwnedBy(job.Request.Owner): // it is not told that the response exists
	case id.NamesHolder():
		if at := slices.IndexFunc(workers, func(w *fleet.Worker) bool { return id.HeldBy(w.Name) }); at >= 0 {
			return workers[at].Name, nil
		}
	case id.FitsPath():
		holdings := searchHoldings(ctx, job, workers)
		if len(holdings) == 0 {
			break
		}
		if slices.ContainsFunc(holdings, holdings[0].conflictsWith) {
			return "", protocol.EndWith(protocol.OutcomeRefused, apierror.New(http.StatusBadRequest,
				"Several engines hold a different response with the id `%s`. Give each response its own `request_id`, or leave that out.", id).About("response_id"))
		}
		return holdings[0].worker.Name, nil
	}
	return "", protocol.EndWith(protocol.OutcomeRefused, apierror.New(http.StatusNotFound,
		"No worker holds the response `%.200s` for this API key. A stored response lasts only as long as the engine that made it.", id).About("response_id"))
}

// holding is a response as one worker has it.
type holding struct {
	worker   *fleet.Worker
	response []byte
}

// conflictsWith reports whether the two are different responses. One engine can stand
// behind several workers, and a response that is running changes between their fetches.
func (h holding) conflictsWith(other holding) bool {
	return h.worker.EngineID != other.worker.EngineID && !bytes.Equal(h.response, other.response)
}

// searchHoldings asks every engine that stores responses. It is for ids that a client or
// an engine chose itself.
func searchHoldings(ctx context.Context, job *Job, workers []*fleet.Worker) (holdings []holding) {
	ctx, cancel := context.WithTimeout(ctx, searchTimeout)
	defer cancel()
	fetch := protocol.Encode(&protocol.Request{ID: job.Request.ID, Method: http.MethodGet, Path: "/v1/responses/" + job.StoredResponse})
	found := make(chan holding, len(workers))
	var asking sync.WaitGroup
	for _, worker := range workers {
		if !worker.KeepsResponses() || !worker.HasRoute(fetchRoute) {
			continue
		}
		asking.Go(func() {
			end, err := worker.Ask(ctx, fleet.Message{Kind: protocol.KindRequest, Data: fetch}, fleet.Message{Kind: protocol.KindBody})
			if err == nil && end.Outcome == protocol.OutcomeServed {
				found <- holding{worker, end.Body}
			}
		})
	}
	asking.Wait()
	close(found)
	for held := range found {
		holdings = append(holdings, held)
	}
	return holdings
}
