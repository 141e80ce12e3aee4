package relay

import (
	"context"
	"net/http"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/apierror"
	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/worker/engine"
	"flotilla/internal/worker/limit"
)

// serveUncounted holds a request to the limit although only the engine knows its prompts.
// An engine whose own limit is the fleet's does that by itself. The answer of any other
// counts only if its usage, over all its sequences together, stays under the limit.
func (c *Call) serveUncounted(ctx context.Context) *protocol.End {
	if c.EngineLimit == c.Request.Limit {
		return c.exchange(ctx, c.body)
	}
	if c.body != nil && !c.body.Get("stream").Bool() {
		end := c.exchange(ctx, c.body)
		if tokens := totalTokens(jsonedit.Value(end.Body)); end.Outcome != protocol.OutcomeServed || c.relayed || tokens > 0 && tokens < c.Request.Limit {
			return end
		}
	}
	return overLimit(&limit.Referral{Refusal: apierror.New(http.StatusBadRequest,
		"On %s a stream, or a request of %d tokens in all, can be held to the fleet limit only by an engine whose own limit that is, and there is none. "+
			"Use a route of OpenAI's, or start the engines with that limit.", c.Route.Path, c.Request.Limit)})
}

// totalTokens returns 0 for a reply without usage.
func totalTokens(reply jsonedit.Value) int {
	usage := reply.Get("usage")
	sum := func(holder jsonedit.Value) int {
		return engine.Count(holder.Get("input_tokens")) + engine.Count(holder.Get("output_tokens"))
	}
	return max(engine.Count(usage.Get("total_tokens")), sum(usage), sum(usage.Get("tokens")))
}
