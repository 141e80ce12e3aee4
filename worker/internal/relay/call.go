// Package relay runs one request on the engine and turns what comes back into
// the protocol's messages.
package relay

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"time"

	"flotilla/metrics"
	"flotilla/protocol"
	"flotilla/protocol/apierror"
	"flotilla/protocol/jsonedit"
	"flotilla/protocol/sse"
	"flotilla/worker/internal/engine"
	"flotilla/worker/internal/limit"
)

// Call is one request on its way through the engine.
type Call struct {
	Request  *protocol.Request
	Route    protocol.Route
	Received time.Time

	Worker      string
	Adapter     engine.Adapter
	EngineLimit int

	// Send passes an event on to the router. It waits while the client is behind.
	Send func(kind protocol.Kind, event []byte) error

	body *jsonedit.Object
	// wantsRunningUsage says that the client asked for usage on every chunk.
	wantsRunningUsage bool
	sent              time.Time // when the engine was called
	relayed           bool      // the router has been sent an event
}

// Run returns when the engine has finished, or ctx has ended.
func (c *Call) Run(ctx context.Context, body []byte) *protocol.End {
	var err error
	if c.body, err = jsonedit.Parse(body); err != nil {
		return protocol.EndWith(protocol.OutcomeRefused, apierror.New(http.StatusBadRequest, "The request body is not a JSON object: %v.", err))
	}
	if !c.Route.Dialect.Generates() {
		return c.exchange(ctx)
	}
	if c.body.Get("stream").Bool() {
		c.askForUsage()
	}
	return c.exchangeWithinLimit(ctx)
}

// askForUsage makes the engine end its stream with usage, which the statistics need.
func (c *Call) askForUsage() {
	options := c.body.Get("stream_options")
	running := options.Get("continuous_usage_stats").Bool()
	if options.Get("include_usage").Bool() {
		c.wantsRunningUsage = running
		return
	}
	if running {
		options = options.With("continuous_usage_stats", jsonedit.False) // it had no effect without include_usage
	}
	c.body.Set("stream_options", options.With("include_usage", jsonedit.True))
}

func (c *Call) limited() limit.Request {
	return limit.Request{Body: c.body, Dialect: c.Route.Dialect, Limit: c.Request.Limit, Engine: c.Adapter, EngineLimit: c.EngineLimit}
}

func (c *Call) exchangeWithinLimit(ctx context.Context) *protocol.End {
	var refusal *protocol.End
	if c.limited().FitWithoutCounting() {
		end := c.exchange(ctx)
		if end.Status != http.StatusBadRequest || c.relayed {
			return end
		}
		// Engines word and draw their length rules differently, so only a count
		// tells whether this refusal is about length.
		refusal = end
	}
	before := c.body.Value()
	err := c.limited().Fit(ctx)
	if tooLong, ok := errors.AsType[*apierror.Error](err); ok {
		return protocol.EndWith(protocol.OutcomeRefused, tooLong)
	}
	switch {
	case refusal != nil && c.body.Value() == before:
		return refusal
	case err != nil:
		return engineLost(err)
	}
	return c.exchange(ctx)
}

// exchange sends the body to the engine and relays the answer.
func (c *Call) exchange(ctx context.Context) *protocol.End {
	c.sent = time.Now()
	response, err := c.Adapter.Send(ctx, engine.Request{Route: c.Route, Target: c.Request.Path, Headers: c.Request.Headers, JSON: c.body})
	if err != nil {
		return engineLost(err)
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode == http.StatusOK && strings.HasPrefix(response.Header.Get("Content-Type"), sse.ContentType) {
		return c.relayStream(response.Body)
	}
	body, err := engine.ReadBody(response)
	if err != nil {
		return engineLost(err)
	}
	end := &protocol.End{Outcome: protocol.OutcomeServed, Status: response.StatusCode, Headers: replyHeaders(response.Header), Body: body}
	if response.StatusCode/100 != 2 {
		return engineError(end)
	}
	return c.finishReply(end)
}

// finishReply adapts a reply that was not streamed.
func (c *Call) finishReply(end *protocol.End) *protocol.End {
	if c.Route.Dialect == protocol.DialectOpaque {
		return end
	}
	reply, err := jsonedit.Parse(end.Body)
	if err != nil {
		return badReply("its reply is not a JSON object: %v", err)
	}
	if c.Route.Dialect == protocol.DialectTokenize {
		reply.Set("max_model_len", jsonedit.Int(c.Request.Limit))
	} else {
		end.Report = &metrics.Report{Usage: readUsage(reply.Get("usage"))}
		c.Adapter.TakeFigures(reply, end.Report)
		for choice := range reply.Get("choices").Elements() {
			end.Report.Sequences++
			end.Report.FinishReason = choice.Get("finish_reason").Text()
		}
		c.completeReport(end.Report, tokenTimes{}, time.Now())
	}
	end.Body = reply.Bytes()
	return end
}

func replyHeaders(header http.Header) (kept []protocol.Header) {
	for _, name := range []string{"Content-Type", "Retry-After"} {
		if value := header.Get(name); value != "" {
			kept = append(kept, protocol.Header{Name: name, Value: value})
		}
	}
	return kept
}
