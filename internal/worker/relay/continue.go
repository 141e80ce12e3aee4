package relay

import (
	"context"
	"errors"
	"net/http"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/apierror"
	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/worker/engine"
	"flotilla/internal/worker/resume"
)

// askForIDs makes the engine tell its token ids, from which an answer continues exactly.
func (c *Call) askForIDs() {
	if c.recordsIDs = c.Request.Resumable && c.Adapter.Traits().StreamsIDs[c.Route.Dialect] && c.obstacle() == ""; c.recordsIDs {
		c.hidesIDs = !c.body.Get("return_token_ids").Bool()
	}
}

// obstacle names a setting that keeps any answer of this engine to the request from being continued.
func (c *Call) obstacle() string {
	return resume.Obstacle(c.Adapter, c.Route.Dialect, c.body, "")
}

// withIDs returns the body as the engine gets it.
func (c *Call) withIDs(body *jsonedit.Object) *jsonedit.Object {
	if c.hidesIDs {
		body = body.Clone()
		body.Set("return_token_ids", jsonedit.True)
	}
	return body
}

// hidesPromptIDs reports whether the client did not ask for them, or has them already.
func (c *Call) hidesPromptIDs() bool { return c.hidesIDs || c.sofar != nil }

// continueAnswer serves a request whose stream was cut.
func (c *Call) continueAnswer(ctx context.Context) (end *protocol.End) {
	var err error
	if c.sofar, err = resume.Read(c.Deltas); err != nil {
		return cannotContinue(err)
	}
	if c.sofar.Untouched() {
		return c.exchangeWithinLimit(ctx)
	}
	next := resume.Engine{Resumer: c.Adapter, Count: c.count, Detokenize: c.detokenize, RenderChat: c.Adapter.RenderChat, Complete: c.complete}
	for way := resume.ByIDs; way <= resume.ByWholeText; way++ {
		c.continuation, err = resume.Plan(ctx, c.limited(), next, c.sofar, way)
		switch {
		case engine.IsRefusal(err):
			return cannotContinue(err)
		case err != nil:
			return c.failure(err)
		case c.continuation.Finish != "":
			return c.newChunkStream().closeAnswer(c.continuation.Closing(c.sofar))
		}
		c.wrongWay = false
		if end = c.exchange(ctx, c.continuation.Body); !c.wrongWay {
			break
		}
	}
	// The client's request was sound, so a refusal is of the way it was continued.
	if end.Outcome == protocol.OutcomeRefused {
		return cannotContinue(errors.New("the engine refused: " + jsonedit.Value(end.Body).Get("error").Get("message").Text()))
	}
	return end
}

func (c *Call) detokenize(ctx context.Context, ids jsonedit.Value) (string, error) {
	route, _, _ := protocol.FindRoute("/detokenize")
	query := c.body.Select("model")
	query.Set("tokens", ids)
	reply, err := c.ask(ctx, route, query)
	return reply.Get("prompt").Text(), err
}

func (c *Call) complete(ctx context.Context, request *jsonedit.Object) (jsonedit.Value, error) {
	route, _, _ := protocol.FindRoute("/v1/completions")
	return c.ask(ctx, route, request)
}

func cannotContinue(reason error) *protocol.End {
	return protocol.EndWith(protocol.OutcomeUnsafe, apierror.New(http.StatusBadGateway,
		"The answer was cut off by a failure and cannot be continued safely, because %v. Send the request again.", reason))
}
