package dispatch

import (
	"context"
	"net/http"
	"time"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/apierror"
	"flotilla/internal/router/fleet"
)

const (
	// findTimeout bounds an engine's search for an adapter, which may be a download.
	findTimeout = 5 * time.Minute
	// listingWait bounds the time from then until its worker lists the adapter.
	listingWait = 30 * time.Second
)

// findAdapter has each engine that loads adapters on first use look for one of this name.
// If one loads it, its worker will soon list it like any other. Otherwise end says why
// not, or is nil if there is no such adapter.
func (d *Dispatcher) findAdapter(ctx context.Context, name string) (found bool, end *protocol.End) {
	var finders []*fleet.Worker
	for _, worker := range d.Fleet.View().Workers {
		if worker.FindsAdapters && worker.State == protocol.StateReady && worker.Paused == "" {
			finders = append(finders, worker)
		}
	}
	order := []fleet.Message{{Kind: protocol.KindCommand, Data: []byte(protocol.CommandFindAdapter)}, {Kind: protocol.KindBody, Data: []byte(name)}}
	answers := make(chan *protocol.End, len(finders))
	for _, worker := range finders {
		go func() {
			// The slower engines go on loading once one has, so that they share its requests.
			asking, cancel := context.WithTimeout(context.WithoutCancel(ctx), findTimeout)
			defer cancel()
			answer, err := worker.Ask(asking, order...)
			if err != nil {
				answer = protocol.EndWith(protocol.OutcomeDeclined, apierror.New(http.StatusServiceUnavailable,
					"Worker %s did not finish looking for the adapter `%.200s`: %v.", worker.Name, name, err))
			}
			answers <- answer
		}()
	}
	for range finders {
		select {
		case <-ctx.Done():
			return false, nil
		case answer := <-answers:
			if answer.Outcome == protocol.OutcomeServed {
				return true, nil
			} else if answer.Status != http.StatusNotFound {
				end = answer
			}
		}
	}
	return false, end
}
