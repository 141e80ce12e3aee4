// Package relay runs one request on the engine and turns what comes back into
// the protocol's messages.
package relay

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"slices"
	"time"

	"flotilla/internal/metrics"
	"flotilla/internal/protocol"
	"flotilla/internal/protocol/apierror"
	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/protocol/prefix"
	"flotilla/internal/worker/cache"
	"flotilla/internal/worker/engine"
	"flotilla/internal/worker/limit"
	"flotilla/internal/worker/resume"
)

// Call is one request on its way through the engine.
type Call struct {
	Request  *protocol.Request
	Route    protocol.Route
	Received time.Time

	Worker      string
	Adapter     engine.Adapter
	EngineLimit int
	// StatedLimit is the worker's --max-model-len, or 0.
	StatedLimit int
	// Cache, if set, learns the prompt and the answer on behalf of Router.
	Cache  *cache.Cache
	Router string

	// Partner, if set, is to compute the prompt.
	Partner engine.Partner

	// Deltas holds the resume deltas of a request that Resumes.
	Deltas []byte

	// Send passes a message on to the router. It waits while the client is behind.
	Send func(kind protocol.Kind, message []byte) error
	// OnOutput is told whenever the engine has produced something.
	OnOutput func()
	// WatchAborts, if set, returns a function that reports whether the engine has been told to end its requests since.
	WatchAborts func() (came func() bool)

	body *jsonedit.Object // nil unless the body is a JSON object
	raw  []byte
	turn *cache.Turn // nil unless the call generates and there is a Cache
	// cached is the turn's answer, from the start of a reply or stream on.
	cached *prefix.Answer
	// wantsRunningUsage says that usage stays on the chunks that have it: the client asked for it
	// on every one, or the engine would have sent it anyway.
	wantsRunningUsage bool
	// countsAsItGoes says that only we asked for the usage so far on each chunk.
	countsAsItGoes bool
	// recordsIDs says that the stream has token ids, and hidesIDs that only we asked for them.
	recordsIDs, hidesIDs bool

	target      string       // the path and query that the engine gets
	translation *translation // nil unless the client's dialect is served through chat
	progress    protocol.Progress

	meter meter
	trial *trial // nil unless one has counted the prompt
	// cramped says that the worker's limit may end the answer before the request's would.
	cramped bool

	sofar        *resume.State        // what the client has from earlier attempts, or nil
	continuation *resume.Continuation // nil unless sofar holds output
	hindrances   []string             // why the ways that were tried did not continue it

	answer  engine.Call // nil until the engine has begun one
	sent    time.Time   // when the engine was called
	relayed bool        // the router has been sent an event
	message []byte      // scratch

	abortCame func() bool // nil if the answer itself would tell
}

// Run returns when the engine has finished, or ctx has ended.
func (c *Call) Run(ctx context.Context, body []byte) *protocol.End {
	return c.conclude(ctx, c.handBackRefusal(c.run(ctx, body)))
}

// conclude adds to an end what the engine's health and the cache have to say.
func (c *Call) conclude(ctx context.Context, end *protocol.End) *protocol.End {
	suspect := end.Outcome == protocol.OutcomeFailed || end.Outcome == protocol.OutcomeBusy && end.Status == http.StatusServiceUnavailable
	if suspect {
		if down := engine.WhyDown(ctx, c.Adapter); down != nil && !errors.Is(down, engine.ErrUnsafe) { // which no request has caused
			end.Outcome = protocol.OutcomeCrashed
		}
	}
	if end.Used == nil {
		end.Used = c.meter.used()
	}
	// A cut answer that lacked only its end has not reached this engine.
	if c.turn != nil && end.Report != nil && c.answer != nil {
		usage := end.Report.Usage
		if c.Partner != nil && usage != nil { // its cached tokens may be those of the other engine
			usage = &metrics.Usage{Prompt: usage.Prompt, Completion: usage.Completion}
		}
		end.Cached = c.turn.Finish(usage)
	}
	return end
}

// Prefilled tells the cache that the engine holds the prompt.
func (c *Call) Prefilled() {
	if c.turn != nil {
		c.turn.Prefilled()
	}
}

func (c *Call) run(ctx context.Context, body []byte) *protocol.End {
	c.target = (&url.URL{Path: c.Request.Path, RawQuery: c.Request.Query}).RequestURI()
	if !c.Route.Dialect.Generates() && c.Route.Dialect != protocol.DialectTokenize {
		c.raw = body
		c.body, _ = jsonedit.Parse(body) // nil for an upload, or for no body
		if err := c.askForModel(); err != nil {
			return protocol.EndWith(protocol.OutcomeRefused, apierror.New(http.StatusBadRequest, "The upload could not be read: %.200v.", err))
		}
		c.saltMediaIDs()
		if c.body != nil && c.Route.Dialect == protocol.DialectPooling {
			c.body.DropShadowed()
			return c.poolWithinLimit(ctx)
		} else if c.Route.Dialect == protocol.DialectUncounted {
			return c.serveUncounted(ctx)
		}
		return c.exchange(ctx, c.body)
	}
	var err error
	if c.body, err = jsonedit.Parse(body); err != nil {
		return protocol.EndWith(protocol.OutcomeRefused, apierror.New(http.StatusBadRequest, "The request body is not a JSON object: %v.", err))
	}
	c.body.DropShadowed()
	_ = c.askForModel() // only an upload can fail it
	if c.Request.CountsOnly {
		return c.countOnly(ctx)
	}
	if c.Cache != nil && c.Route.Dialect.Generates() {
		c.turn = c.Cache.Begin(c.Router, c.Request, c.Route.Dialect, c.body)
	}
	if end := c.serveThroughChat(ctx); end != nil {
		return end
	}
	return c.serve(ctx)
}

// serve answers a request whose body has been read, on the engine's route of that name.
func (c *Call) serve(ctx context.Context) *protocol.End {
	c.saltMediaIDs()
	switch dialect := c.Route.Dialect; {
	case dialect == protocol.DialectTokenize:
		return c.exchange(ctx, c.body)
	case dialect == protocol.DialectResponses:
		c.nameResponse()
	case dialect.Chunked() && c.body.Get("stream").Bool():
		c.askForIDs()
		c.askForUsage()
	}
	if c.Request.Resumes {
		return c.continueAnswer(ctx)
	}
	return c.exchangeWithinLimit(ctx, c.body)
}

// saltMediaIDs holds on every route, since an engine also caches the media that it only counts or renders.
func (c *Call) saltMediaIDs() {
	if c.body == nil || c.Request.CacheSalt == "" {
		return
	}
	if salt := c.Adapter.Traits().SaltMediaIDs; salt != nil {
		salt(c.body, c.Request.CacheSalt)
	}
}

// nameResponse gives a response that the engine may store an id that leads back here.
func (c *Call) nameResponse() {
	stores := slices.Contains(c.Adapter.Traits().Routes, "/v1/responses/{id}")
	if stores && c.body.Get("store") != jsonedit.False && !c.body.Get("request_id").IsSet() {
		c.body.Set("request_id", jsonedit.String(string(c.Request.NewResponseID(c.Worker))))
	}
}

// send gives the router an event, with the progress as it stands.
func (c *Call) send(kind protocol.Kind, data, delta []byte) error {
	event := protocol.Event{Data: data, Delta: delta, Progress: c.progress}
	message := event.Append(c.message)
	c.relayed, c.message, c.progress.Response = true, emptied(message), nil
	return c.Send(kind, message)
}

// askForUsage makes the engine end its stream with usage, which the statistics need. Where it tells
// no ids, a running count shows how many tokens a cut answer has. Messages begin with the prompt's.
func (c *Call) askForUsage() {
	traits, options := c.Adapter.Traits(), c.body.Get("stream_options")
	running := options.Get("continuous_usage_stats").Bool()
	if options.Get("include_usage").Bool() {
		c.wantsRunningUsage = running
	} else {
		c.wantsRunningUsage = !c.Request.WantsUsage && traits.StreamsUsageUnasked[c.Route.Dialect]
		if running {
			options = options.With("continuous_usage_stats", jsonedit.False) // it had no effect without include_usage
		}
		options = options.With("include_usage", jsonedit.True)
	}
	beginsWithUsage := c.translation != nil && c.translation.dialect == protocol.DialectMessages
	if asked := c.wantsRunningUsage && running; !asked && traits.CountsAsItStreams && (beginsWithUsage || c.Request.Resumable && !c.recordsIDs) {
		c.countsAsItGoes, options = true, options.With("continuous_usage_stats", jsonedit.True)
	}
	c.body.Set("stream_options", options)
}

// limited returns the body as a request under the limit. The worker's is the lower only for a cut answer, or if it handsBack.
func (c *Call) limited(body *jsonedit.Object) limit.Request {
	if own := c.ownLimit(); own < c.Request.Limit && (c.Request.Resumes || c.handsBack()) {
		return c.admitted(body).Under(own)
	}
	return c.admitted(body)
}

// admitted returns the body as a request under the fleet limit.
func (c *Call) admitted(body *jsonedit.Object) limit.Request {
	request := limit.Request{Body: body, Dialect: c.Route.Dialect, Limit: c.Request.Limit, Traits: c.Adapter.Traits(), EngineLimit: c.EngineLimit}
	if part := c.Request.Part; part != nil {
		request.PromptIndex = part.Prompt
	}
	return request
}

func (c *Call) exchangeWithinLimit(ctx context.Context, body *jsonedit.Object) *protocol.End {
	if c.handsBack() {
		return c.exchangeOrHandBack(ctx, body)
	}
	var refusal *protocol.End
	if c.limited(body).FitWithoutCounting() {
		end := c.exchange(ctx, body)
		if end.Status != http.StatusBadRequest || c.relayed {
			return end
		}
		// Engines word and draw their length rules differently, so only a count
		// tells whether this refusal is about length.
		refusal = end
	}
	before := body.Value()
	err := c.limited(body).Fit(ctx, c.count)
	if end := overLimit(err); end != nil {
		return end
	}
	switch {
	case refusal != nil && body.Value() == before:
		return refusal
	case err != nil:
		return c.failure(err)
	}
	return c.exchange(ctx, body)
}

// onTerms adds what holds for every call that is made for the client.
func (c *Call) onTerms(request engine.Request) engine.Request {
	request.CacheSalt, request.SaltsInUse, request.OtherSalts = c.Request.CacheSalt, c.Request.SaltsInUse, c.Request.OtherSalts
	request.ForClient, request.Limit = true, c.Request.Limit
	return request
}

func (c *Call) headers() []protocol.Header {
	return append(slices.Clip(c.Request.Headers), protocol.Header{Name: "X-Request-Id", Value: c.Request.ID})
}

// exchange sends the body to the engine and relays the answer.
func (c *Call) exchange(ctx context.Context, request *jsonedit.Object) *protocol.End {
	c.sent = time.Now()
	sent := engine.Request{Route: c.Route, Target: c.target, Headers: c.headers(), JSON: c.withIDs(request), Raw: c.raw, Continues: c.continuation != nil}
	if c.translation != nil {
		sent.Translates = c.translation.dialect
	}
	if c.trial == nil || c.needsPartner() { // a trial has left the prompt in the engine's own cache
		sent.Partner = c.Partner
	}
	c.watchAborts()
	answer, err := c.Adapter.Send(ctx, c.onTerms(sent))
	if refusal, answered := errors.AsType[*engine.StatusError](err); answered {
		return refusedBy(refusal)
	} else if err != nil {
		return c.failure(err)
	}
	defer answer.Close()
	if c.answer = c.underReplyName(c.trial.correct(answer)); !answer.Head().Streamed {
		if c.translation != nil || c.sofar != nil {
			return badReply("it did not stream its answer")
		}
		return c.relayReply(ctx)
	}
	if c.Request.Part != nil {
		_ = c.Send(protocol.KindAccepted, nil) // if it fails, so will the first event
	}
	if c.Route.Dialect.Chunked() {
		return c.relayChunks(ctx)
	}
	return c.relayEvents(ctx)
}
