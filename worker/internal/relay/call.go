// Package relay runs one request on the engine and turns what comes back into
// the protocol's messages.
package relay

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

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

	body *jsonedit.Object // nil unless the body is a JSON object
	raw  []byte
	// wantsRunningUsage says that the client asked for usage on every chunk.
	wantsRunningUsage bool
	sent              time.Time // when the engine was called
	relayed           bool      // the router has been sent an event
}

// Run returns when the engine has finished, or ctx has ended.
func (c *Call) Run(ctx context.Context, body []byte) *protocol.End {
	if !c.Route.Dialect.Generates() && c.Route.Dialect != protocol.DialectTokenize {
		c.raw = body
		c.body, _ = jsonedit.Parse(body) // nil for an upload, or for no body
		return c.exchange(ctx)
	}
	var err error
	if c.body, err = jsonedit.Parse(body); err != nil {
		return protocol.EndWith(protocol.OutcomeRefused, apierror.New(http.StatusBadRequest, "The request body is not a JSON object: %v.", err))
	}
	c.body.DropShadowed()
	switch dialect := c.Route.Dialect; {
	case dialect == protocol.DialectTokenize:
		return c.exchange(ctx)
	case dialect == protocol.DialectResponses:
		c.nameResponse()
	case dialect.Chunked() && c.body.Get("stream").Bool():
		c.askForUsage()
	}
	return c.exchangeWithinLimit(ctx)
}

// nameResponse gives a response that the engine may store an id that leads back here.
func (c *Call) nameResponse() {
	stores := slices.Contains(c.Adapter.Traits().Routes, "/v1/responses/{id}")
	if stores && c.body.Get("store") != jsonedit.False && !c.body.Get("request_id").IsSet() {
		c.body.Set("request_id", jsonedit.String(protocol.NewResponseID(c.Worker)))
	}
}

func (c *Call) send(kind protocol.Kind, event []byte) error {
	c.relayed = true
	return c.Send(kind, event)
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
	return limit.Request{Body: c.body, Dialect: c.Route.Dialect, Limit: c.Request.Limit, Traits: c.Adapter.Traits(), EngineLimit: c.EngineLimit}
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
	err := c.limited().Fit(ctx, c.count)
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
	target := url.URL{Path: c.Request.Path, RawQuery: c.Request.Query}
	response, err := c.Adapter.Send(ctx, engine.Request{Route: c.Route, Target: target.RequestURI(), Headers: c.Request.Headers, JSON: c.body, Raw: c.raw})
	if err != nil {
		return engineLost(err)
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode == http.StatusOK && strings.HasPrefix(response.Header.Get("Content-Type"), sse.ContentType) {
		if c.Route.Dialect.Chunked() {
			return c.relayChunks(response.Body)
		}
		return c.relayEvents(response.Body)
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

func replyHeaders(header http.Header) (kept []protocol.Header) {
	for _, name := range []string{"Content-Type", "Retry-After"} {
		if value := header.Get(name); value != "" {
			kept = append(kept, protocol.Header{Name: name, Value: value})
		}
	}
	return kept
}
