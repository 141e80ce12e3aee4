package dispatch

import (
	"context"
	"net/http"
	"sync"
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
	maxSearches = 32
)

// searches are those for adapters that are under way. They pass no queue, and a client's text is enough to start one.
type searches struct {
	mu     sync.Mutex // guards byName
	byName map[string]*search
}

// search is one for all the requests that want its name.
type search struct {
	settled chan struct{} // closed when the rest may be read
	found   bool
	end     *protocol.End
}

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
	if len(finders) == 0 {
		return false, nil
	}
	s := d.searches.join(name, finders)
	if s == nil {
		return false, protocol.EndWith(protocol.OutcomeDeclined, apierror.New(http.StatusServiceUnavailable,
			"No worker lists `%.200s`, and the engines are already looking for %d other adapters. Check the name, or try again soon.", name, maxSearches))
	}
	select {
	case <-ctx.Done():
		return false, nil
	case <-s.settled:
		if s.end != nil {
			end = new(*s.end) // each request edits its own
		}
		return s.found, end
	}
}

// join returns the search for a name, which it starts if need be, or nil if there are too many.
func (all *searches) join(name string, finders []*fleet.Worker) *search {
	all.mu.Lock()
	defer all.mu.Unlock()
	if s := all.byName[name]; s != nil || len(all.byName) >= maxSearches {
		return s
	}
	s := &search{settled: make(chan struct{})}
	all.byName[name] = s
	go func() {
		s.ask(name, finders)
		all.mu.Lock()
		defer all.mu.Unlock()
		if delete(all.byName, name); !s.found {
			close(s.settled)
		}
	}()
	return s
}

// ask settles the search as soon as one engine has loaded the adapter. It returns when all
// have answered: the slower ones go on loading, so that they share its requests.
func (s *search) ask(name string, finders []*fleet.Worker) {
	ctx, cancel := context.WithTimeout(context.Background(), findTimeout)
	defer cancel()
	order := []fleet.Message{{Kind: protocol.KindCommand, Data: []byte(protocol.CommandFindAdapter)}, {Kind: protocol.KindBody, Data: []byte(name)}}
	answers := make(chan *protocol.End, len(finders))
	for _, worker := range finders {
		go func() {
			answer, err := worker.Ask(ctx, order...)
			if err != nil {
				answer = protocol.EndWith(protocol.OutcomeDeclined, apierror.New(http.StatusServiceUnavailable,
					"Worker %s did not finish looking for the adapter `%.200s`: %v.", worker.Name, name, err))
			}
			answers <- answer
		}()
	}
	for range finders {
		switch answer := <-answers; {
		case s.found:
		case answer.Outcome == protocol.OutcomeServed:
			s.found, s.end = true, nil
			close(s.settled)
		case answer.Status != http.StatusNotFound:
			s.end = answer
		}
	}
}
