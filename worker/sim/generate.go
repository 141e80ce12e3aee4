package sim

import (
	"context"
	"fmt"
	"net/http"
	"strconv"
	"time"

	"github.com/cespare/xxhash/v2"

	"flotilla/worker/sim/internal/api"
	"flotilla/worker/sim/internal/engine"
)

// outcome is how a generation request ends.
type outcome int

const (
	completed    outcome = iota
	abortedEarly         // by a fault: the reply is whole, with "abort" as its finish
	clientLeft
	engineDied
	transferFailed
	firstEventError
	connectionCut
	endedEarly // by a fault: the response ends cleanly, but the reply is not whole
)

func (s *Server) generator(route api.Route) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		counted := &s.counts
		if isProbe(r) {
			counted = &counts{}
		}
		counted.received.Add(1)
		g, err := s.accept(route, w, r)
		if err != nil {
			counted.failed.Add(1)
			writeError(w, err.On(route))
			return
		}
		reply := newReply(w, g.call, g.faults, s.frontend.Rust)
		end := g.run(r.Context(), reply)
		if end == completed && g.ticket.RemoteDecode && !isProbe(r) {
			if _, err := s.faults.pass(r.Context(), atTicket); err != nil {
				end = clientLeft
			}
		}
		switch end {
		case completed:
			counted.finished.Add(1)
		case clientLeft:
			counted.aborted.Add(1)
		default:
			counted.failed.Add(1)
		}
		switch end {
		case completed, abortedEarly:
			reply.finish()
		case engineDied:
			reply.fail(s.frontend.EngineDead().On(route))
		case transferFailed:
			reply.fail(s.frontend.Failure(http.StatusInternalServerError, "Internal server error").On(route))
		case firstEventError:
			reply.fail(s.injected(g.faults.FirstEventError).On(route))
		case endedEarly:
			reply.breakOff()
		case connectionCut:
			panic(http.ErrAbortHandler)
		case clientLeft:
		}
	}
}

// generation is an accepted request.
type generation struct {
	server   *Server
	call     *api.Call
	ticket   api.Ticket
	rank     *engine.Engine
	delay    time.Duration // before the rank gets it
	faults   faults
	replaced <-chan struct{} // closes when the server's faults next change
}

func (s *Server) accept(route api.Route, w http.ResponseWriter, r *http.Request) (*generation, *api.Error) {
	body, err := s.readBody(w, r)
	if err != nil {
		return nil, err
	}
	g := &generation{server: s, ticket: s.ticket(body)}
	if isProbe(r) {
		g.ticket.RemotePrefill = false // it runs beside the ranks, where nothing can be received
	}
	if err = g.prepare(route, r, body); err != nil && !err.OfSchema() {
		s.giveBack(g.ticket)
	}
	return g, err
}

func (g *generation) prepare(route api.Route, r *http.Request, body []byte) (err *api.Error) {
	s := g.server
	frontend, adapter := s.frontendFor(body)
	if g.call, err = frontend.Parse(route, body, r.Header.Get("X-Request-Id"), time.Now().Unix()); err != nil {
		return err
	}
	if g.rank, err = s.pickRank(r.Header.Get("X-data-parallel-rank")); err != nil {
		return err
	}
	if g.ticket.RemotePrefill && len(g.ticket.BlockIDs) == 0 {
		s.stop() // vLLM's engine core fails an assertion
	}
	if s.isClosed() {
		return s.frontend.EngineDead()
	}
	weights := s.weights.seed.Load()
	if adapter != nil {
		weights ^= xxhash.Sum64String("adapter " + adapter.Path)
	}
	for i := range g.call.Requests {
		request := &g.call.Requests[i]
		request.Seed, request.Weights, request.LoRA = request.Seed^weights, weights, adapter
	}
	g.call.Connect(g.ticket, s.connectors[g.rank].source)
	if isProbe(r) {
		g.rank = s.aside
		return nil
	}
	g.delay = s.config.scaled(s.config.RequestTime)
	if g.faults, g.replaced = s.faults.take(); g.faults.Status != 0 {
		return s.injected(g.faults.Status)
	}
	if g.faults.LeakSplitPrompts {
		g.call.LeakSplitPrompts()
	}
	return nil
}

// pickRank obeys a header that holds a number, and otherwise takes the least loaded rank.
func (s *Server) pickRank(header string) (*engine.Engine, *api.Error) {
	if rank, err := strconv.Atoi(header); err == nil {
		if rank < 0 || rank >= len(s.ranks) {
			return nil, s.frontend.Failure(http.StatusBadRequest, fmt.Sprintf("data_parallel_rank %d is out of range [0, %d).", rank, len(s.ranks)))
		}
		return s.ranks[rank], nil
	}
	if len(s.ranks) == 1 {
		return s.ranks[0], nil
	}
	var best *engine.Engine
	var least int
	for _, rank := range s.ranks {
		stats := rank.Stats()
		if load := stats.Running + stats.Waiting; best == nil || load < least {
			best, least = rank, load
		}
	}
	return best, nil
}

// run feeds reply until the request ends, and leaves nothing of it in the engine.
func (g *generation) run(ctx context.Context, reply reply) outcome {
	if g.delay > 0 {
		select {
		case <-time.After(g.delay):
		case <-ctx.Done():
			g.server.giveBack(g.ticket)
			return clientLeft
		case <-g.server.closed:
			return engineDied
		}
	}
	strikesAt := g.faults.strikesAt()
	job := g.rank.Submit(g.call.Requests, strikesAt)
	defer job.Abort()
	if g.ticket.RemotePrefill {
		pulling, stop := context.WithCancel(ctx)
		defer stop()
		for i := range g.call.Requests {
			g.server.connectors[g.rank].Pull(pulling, job, i, g.ticket.Source)
		}
	}

	end := completed
	due := strikesAt == 0
	generated := make([]int, len(g.call.Requests))
	for i, request := range g.call.Requests {
		generated[i] = -len(request.Carried)
	}
	var outputs []engine.Output
	for open := len(generated); open > 0; {
		if reply.flush() != nil {
			return clientLeft
		}
		if due {
			if end, due = g.faults.outcome(), false; end == abortedEarly {
				job.Abort()
			} else if end != completed {
				return end
			}
		}
		select {
		case <-ctx.Done():
			return clientLeft
		case <-g.server.closed:
			return engineDied
		case <-g.replaced:
			var now faults
			if now, g.replaced = g.server.faults.current(); g.faults.HoldAfter != nil && now.HoldAfter == nil {
				job.Resume()
			}
		case <-job.Ready():
			outputs = job.Take(outputs)
			for _, out := range outputs {
				if out.Result != nil && out.Result.Finish == engine.Failed {
					return transferFailed
				}
				reply.add(out)
				if generated[out.Index] += len(out.Tokens); out.Result != nil {
					open--
				} else if generated[out.Index] == strikesAt {
					due = true
				}
			}
		}
	}
	return end
}

// outcome returns what becomes of a request when its fault strikes. One that
// is held completes in the end.
func (f *faults) outcome() outcome {
	switch {
	case f.FirstEventError != 0:
		return firstEventError
	case f.ErrorAfter != nil:
		return engineDied
	case f.CutAfter != nil:
		return connectionCut
	case f.EndAfter != nil:
		return endedEarly
	case f.AbortAfter != nil:
		return abortedEarly
	}
	return completed
}
