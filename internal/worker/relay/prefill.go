package relay

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"time"

	"flotilla/internal/metrics"
	"flotilla/internal/protocol"
	"flotilla/internal/protocol/apierror"
	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/worker/engine"
)

// Prefill is Run for a request that is PrefillOnly, on an engine with a Transfer. The worker that decodes has fitted the
// body to the limit. The end of a served call holds the ticket, which has this lease.
func (c *Call) Prefill(ctx context.Context, body []byte) (_ *protocol.End, lease time.Duration) {
	var err error
	if c.body, err = jsonedit.Parse(body); err != nil || !c.Route.Dialect.Generates() {
		return protocol.EndWith(protocol.OutcomeRefused, apierror.New(http.StatusBadRequest, "The request has no prompt to compute.")), 0
	}
	if c.Cache != nil {
		c.turn = c.Cache.Begin(c.Router, c.Request, c.Route.Dialect, c.body)
	}
	c.sent = time.Now()
	target := url.URL{Path: c.Request.Path, RawQuery: c.Request.Query}
	ticket, err := c.Adapter.Traits().Transfer.Prefill(ctx, c.onTerms(engine.Request{Route: c.Route, Target: target.RequestURI(), Headers: c.headers(), JSON: c.body}))
	if refusal, answered := errors.AsType[*engine.StatusError](err); answered {
		return c.conclude(ctx, refusedBy(refusal)), 0
	} else if err != nil {
		return c.conclude(ctx, c.failure(err)), 0
	}
	c.OnOutput()
	report := &metrics.Report{Sequences: 1, FinishReason: "length", Usage: ticket.Usage, Timing: ticket.Figures.Timing}
	if report.Timing.Source == "" {
		report.Timing.Source, report.Timing.Prefill = metrics.SourceWorker, new(time.Since(c.sent))
	}
	report.Timing.FirstToken = new(time.Since(c.Received))
	end := &protocol.End{Outcome: protocol.OutcomeServed, Status: http.StatusOK, Body: ticket.Body, Report: report}
	if c.turn != nil {
		c.turn.Answer().Stop() // its one token is discarded
		end.Cached = c.turn.Finish(ticket.Usage)
	}
	return end, ticket.Lease
}

// needsPartner reports whether the engine can compute no prompt by itself.
func (c *Call) needsPartner() bool { return c.Partner != nil && !c.Adapter.Traits().Transfer.Alone }

// borrowed is the partner of a call that comes before the client's own, which will still need it.
type borrowed struct{ engine.Partner }

func (borrowed) Settle(protocol.Settlement) {}
