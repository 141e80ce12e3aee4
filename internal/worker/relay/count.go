package relay

import (
	"context"
	"errors"
	"regexp"
	"slices"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/worker/engine"
	"flotilla/internal/worker/limit"
)

const countMessagesPath = "/v1/messages/count_tokens"

// tooLong matches the ways in which engines refuse a prompt over their own limit.
var tooLong = regexp.MustCompile(`(?i)context[ _](length|size|window)|maximum (model|allowed) length|prompt is too long|max_tokens must be at least 1, got 0`)

// count is a limit.Counter. It asks the engine's tokenizer where there is a route
// for that, and otherwise has one token generated and reads the usage.
func (c *Call) count(ctx context.Context, request limit.Request) (tokens int, err error) {
	switch body := request.Body; {
	case request.HasMedia():
		err = engine.ErrCannotCount
	case request.Dialect == protocol.DialectChat, request.Dialect == protocol.DialectCompletion:
		tokens, err = c.Adapter.CountTokens(ctx, request.Dialect, body)
	case request.Dialect == protocol.DialectSGLangGenerate && body.Get("text").IsString():
		asCompletion := jsonedit.NewObject()
		asCompletion.Set("prompt", body.Get("text"))
		tokens, err = c.Adapter.CountTokens(ctx, protocol.DialectCompletion, asCompletion)
	case request.Dialect == protocol.DialectMessages && slices.Contains(request.Traits.Routes, countMessagesPath):
		route, _, _ := protocol.FindRoute(countMessagesPath)
		var reply jsonedit.Value
		reply, err = c.ask(ctx, route, body)
		tokens, _ = reply.Get("input_tokens").Int()
	default:
		err = engine.ErrCannotCount
	}
	// An engine may serve what its tokenizer's route refuses.
	if errors.Is(err, engine.ErrCannotCount) || engine.IsRefusal(err) && !isTooLong(err) {
		tokens, err = c.countByTrial(ctx, request)
	}
	if isTooLong(err) {
		return limit.OverEngineLimit, nil
	}
	return tokens, err
}

func isTooLong(err error) bool {
	refusal, answered := errors.AsType[*engine.StatusError](err)
	return answered && tooLong.Match(refusal.Body)
}

// ask makes a call of our own on the client's behalf. It has the client's headers,
// or a trial's prefill would escape the request's priority.
func (c *Call) ask(ctx context.Context, route protocol.Route, body *jsonedit.Object) (jsonedit.Value, error) {
	request := engine.Request{Route: route, Target: route.Path, Headers: c.Request.Headers, JSON: body}
	if c.needsPartner() && route.Dialect.Generates() {
		request.Partner = borrowed{c.Partner}
	}
	return engine.Ask(ctx, c.Adapter, c.onTerms(request))
}
