package relay

import (
	"context"
	"errors"
	"net/http"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/apierror"
	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/worker/engine"
	"flotilla/internal/worker/limit"
)

// poolWithinLimit holds a request for embeddings, classes or scores to the limit. Its reply
// comes whole, so the engine is asked first, and the usage of most replies proves that they fit.
func (c *Call) poolWithinLimit(ctx context.Context) *protocol.End {
	request := c.limited(c.body)
	if end := overLimit(c.admitted(c.body).CheckPadding()); end != nil {
		return end
	}
	cutsShorter := c.handsBack() && (request.CutsPoolingToLimit() || request.Traits.CutsLongInputs)
	truncated := request.TruncatePooling()
	end := c.exchange(ctx, c.body)
	served := end.Outcome == protocol.OutcomeServed
	counted := end.Report != nil && end.Report.Usage != nil && end.Report.Usage.Prompt > 0
	if served && cutsShorter && (!counted || end.Report.Usage.Prompt >= request.Limit-1) {
		return c.handBack(c.Request.Limit)
	}
	// An engine may take an input over its limit in pieces, which a larger one would take whole.
	isEnginesOwn := c.EngineLimit == request.Limit && !request.Traits.TruncatesSilently && !c.handsBack()
	fits := isEnginesOwn || counted && end.Report.Usage.Prompt <= request.Limit
	if truncated || c.relayed || served && fits || !served && end.Status != http.StatusBadRequest {
		return end
	}
	err := request.CheckPooling(ctx, c.countText, c.tryPooling)
	if _, uncounted := errors.AsType[*limit.Referral](err); uncounted && !served {
		return end
	}
	if refusal := overLimit(err); refusal != nil {
		return refusal
	}
	if served && err != nil {
		return c.failure(err) // an answer that may be over the limit is not given
	}
	return end
}

// overLimit returns the end of a request that the limit does not let this engine serve, or nil.
func overLimit(err error) *protocol.End {
	if referral, ok := errors.AsType[*limit.Referral](err); ok {
		return protocol.EndWith(protocol.OutcomeDeclined, referral.Refusal)
	}
	if refusal, ok := errors.AsType[*apierror.Error](err); ok {
		return protocol.EndWith(protocol.OutcomeRefused, refusal)
	}
	return nil
}

// countText is a limit.Counter that gives 0 where the tokenizer does not tell.
func (c *Call) countText(ctx context.Context, request limit.Request) (int, error) {
	tokens, err := c.Adapter.CountTokens(ctx, request.Dialect, request.Body)
	if errors.Is(err, engine.ErrCannotCount) || engine.IsRefusal(err) {
		return 0, nil
	}
	return tokens, err
}

// tryPooling is a limit.Trial.
func (c *Call) tryPooling(ctx context.Context, body *jsonedit.Object) (int, error) {
	reply, err := c.ask(ctx, c.Route, body)
	if isTooLong(err) {
		return limit.OverEngineLimit, nil
	} else if engine.IsRefusal(err) {
		return 0, nil
	}
	tokens, _ := pooledTokens(reply.Get("usage"), reply.Get("meta")).Int()
	return tokens, err
}

// pooledTokens takes those members of a reply. Cohere's API has its count in the second.
func pooledTokens(usage, meta jsonedit.Value) jsonedit.Value {
	if tokens := usage.Get("prompt_tokens"); tokens.IsSet() {
		return tokens
	}
	return meta.Get("billed_units").Get("input_tokens")
}
