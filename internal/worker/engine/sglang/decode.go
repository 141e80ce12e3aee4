package sglang

import (
	"context"
	"errors"
	"fmt"
	"time"

	"flotilla/internal/protocol"
	"flotilla/internal/worker/engine"
)

// verdictDelay is how long a failed transfer waits for the partner to say that it has refused the request.
const verdictDelay = 250 * time.Millisecond

var errTransfer = fmt.Errorf("%w: the transfer between the engines failed, and their logs say why", engine.ErrUnpaired)

// sendWithRole is Send on a prefill or a decode server.
func (s *adapter) sendWithRole(ctx context.Context, request engine.Request, settings serverSettings) (engine.Call, error) {
	switch generates := request.Route.Dialect.Generates() && request.JSON != nil; {
	case generates && request.ForClient && (request.Partner == nil || !settings.decodes()):
		return nil, fmt.Errorf("%w: an SGLang %s server runs no request by itself", engine.ErrUnpaired, settings.Mode)
	case generates && request.Partner != nil:
		return s.decode(ctx, request)
	case generates && settings.decodes():
		request.JSON = request.JSON.Clone()
		skipPrefill(request.JSON)
	}
	return s.send(ctx, request, s.client.Send)
}

// decode runs a request whose prompt the partner computes.
func (s *adapter) decode(ctx context.Context, request engine.Request) (engine.Call, error) {
	if field := engine.FirstOn(request.JSON, "return_hidden_states", "return_routed_experts"); field != "" {
		return nil, engine.BadRequest(field, "`%s` does not work where one SGLang server prefills and another decodes. Leave it out.", field)
	}
	at, err := readBootstrap(request.Partner.Address())
	if err != nil {
		return nil, err
	}
	doubt, err := s.doubtOfAnswer()
	if err != nil {
		return nil, err
	}
	p := pair{adapter: s, at: at, room: newRoom(), prefill: request, doubt: doubt}
	p.prefill.JSON = request.JSON.Clone()
	p.room.book(p.prefill.JSON, at)
	return s.send(ctx, p.prefill, p.send)
}

// pair is the two calls of one request. Each engine waits minutes for the other, so they begin and end together.
type pair struct {
	*adapter
	at    bootstrap
	room  room
	doubt engine.Doubt
	// prefill is without the edits for our engine, since the partner makes its own.
	prefill engine.Request
}

type prefilled struct {
	ticket engine.Ticket
	err    error
}

// send returns once the partner has delivered and our engine has begun its answer, or either has failed.
func (p pair) send(ctx context.Context, own engine.Request) (engine.Call, error) {
	rendering := p.newRendering(ctx, own)
	began := time.Now()
	ctx, cancel := context.WithCancel(ctx)
	partnerCtx, dropPartner := context.WithCancel(ctx)
	defer dropPartner()
	answer := &pairedCall{cancel: cancel}
	partnerEnded, begun := make(chan prefilled, 1), make(chan error, 1)
	go func() {
		ticket, err := own.Partner.Prefill(partnerCtx, p.prefill)
		partnerEnded <- prefilled{ticket, err}
	}()
	go func() { begun <- p.begin(ctx, own, answer) }()

	var leg prefilled
	var err error
	refused := false // by our engine, which then has taken no pages for a single prompt
	select {
	case leg = <-partnerEnded:
		if leg.err != nil {
			cancel()
		} else {
			p.settleDone() // a whole reply is long in coming, and the partner's part is over
		}
		err = <-begun
		if refused = engine.IsRefusal(err); leg.err != nil && !refused {
			err = leg.err
		}
	case err = <-begun:
		switch refused = engine.IsRefusal(err); {
		case errors.Is(err, errTransfer):
			defer time.AfterFunc(verdictDelay, dropPartner).Stop()
		case err != nil, answer.failed:
			dropPartner() // it would wait for an engine that has given up
		}
		switch leg = <-partnerEnded; {
		case errors.Is(err, errTransfer) && engine.IsRefusal(leg.err), err == nil && !answer.failed && leg.err != nil:
			err = leg.err
		case err == nil && !answer.failed:
			p.settleDone()
		}
	}
	if leg.err == nil {
		p.strays().confirmed(own.Partner.Address(), began)
	} else if !refused || protocol.CountPrompts(own.Route.Dialect, own.JSON) > 1 {
		p.strays().add(stray{address: own.Partner.Address(), hostPort: p.at.hostPort(), began: began, ended: time.Now()})
	}
	if err == nil && !answer.failed {
		err = rendering.verify(ctx, answer, leg.ticket.Usage)
	}
	if err != nil {
		answer.Close()
		return nil, p.conclude(err)
	}
	answer.prompts = newPromptLogprobs(own.Route.Dialect, leg.ticket.Body)
	return engine.Vouch(ctx, answer, p.doubt), nil
}

// settleDone leaves a cut answer's partner to the worker, which may have to try another way of continuing.
func (p pair) settleDone() {
	if !p.prefill.Continues {
		p.prefill.Partner.Settle(protocol.Settlement{Outcome: protocol.TransferDone})
	}
}

// conclude keeps the partner after a refusal, since the worker may send the request again with a lower budget.
func (p pair) conclude(err error) error {
	switch refusal, answered := errors.AsType[*engine.StatusError](err); {
	case answered:
		refusal.Body = quotedBooking.ReplaceAll(refusal.Body, nil)
	case errors.Is(err, errTransfer):
		p.prefill.Partner.Settle(protocol.Settlement{Outcome: protocol.TransferFailed})
	case errors.Is(err, engine.ErrUnpaired):
		p.prefill.Partner.Settle(protocol.Settlement{Outcome: protocol.TransferNoTicket})
	}
	return err
}
