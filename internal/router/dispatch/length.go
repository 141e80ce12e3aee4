package dispatch

import (
	"cmp"
	"math"
	"net/http"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/apierror"
	"flotilla/internal/router/fleet"
	"flotilla/internal/router/scheduler"
)

const (
	// largestOnly is a length that only workers with the whole limit have.
	largestOnly = math.MaxInt32
	// answerRoom is what an answer without max_tokens should have left on the worker that it begins on.
	answerRoom = 256
)

// lengthOn returns the least max_model_len for any request on a route. A small worker takes only
// those on which it can tell whether its limit matters.
func lengthOn(route protocol.Route) int {
	switch {
	case route.Dialect.Generates(), route.Dialect == protocol.DialectPooling, route.Dialect == protocol.DialectTokenize:
	case route.Path == "/detokenize", route.Path == "/v1/messages/count_tokens":
	default:
		return largestOnly
	}
	return 0
}

// measure gives a fit the lengths of the part's next attempt.
func (p *part) measure(fit *scheduler.Fit) {
	flow := &p.progress.flow
	prompt := cmp.Or(flow.PromptTokens, p.demand.Tokens())
	if !fit.ByLength {
		if p.progress.relayed { // a cut stream needs room for only one more token
			fit.Length = min(fit.Limit, prompt+flow.OutputTokens+1)
		}
		return
	}
	fit.Length = max(fit.Length, p.length, flow.PromptTokens+flow.OutputTokens+1)
	if flow.PromptTokens == 0 {
		prompt = p.estimatePrompt()
	}
	switch budget := min(p.demand.MaxTokens, fit.Limit); {
	case !p.demand.Generates:
		fit.Estimate = prompt
	case p.length > 0 && !p.progress.relayed:
		fit.Estimate = p.length // a worker has counted
	case budget > 0:
		fit.Estimate = prompt + budget
	case p.progress.relayed:
		fit.Estimate = fit.Limit // so that it need not move again
	default:
		fit.Estimate = prompt + answerRoom
	}
}

// estimatePrompt returns the tokens of one of the part's prompts or inputs, if they are all alike.
func (p *part) estimatePrompt() int {
	prompts := max(protocol.CountPrompts(p.job.Route.Dialect, p.job.Fields), 1)
	if p.request.Part != nil {
		prompts = 1
	}
	if !p.demand.Generates {
		for _, field := range []string{"input", "documents", "texts", "text_2"} {
			if inputs := p.job.Fields.Get(field); protocol.IsList(inputs) {
				prompts = max(prompts, inputs.Len())
			}
		}
	}
	tokens := p.demand.Tokens() / prompts
	if keep, _ := p.job.Fields.Get("truncate_prompt_tokens").Int(); keep > 0 {
		return min(tokens, keep)
	}
	return tokens
}

// largerThan returns protocol.Request's Larger for a call on the lease's worker.
func (p *part) largerThan(lease *scheduler.Lease) protocol.Larger {
	switch fit := &lease.Fit; {
	case !fit.ByLength || lease.Worker.MaxModelLen >= fit.Limit:
		return ""
	case p.job.StoredResponse != "":
		return protocol.LargerAbsent
	}
	larger := p.Fleet.View().LargerThan(lease.Worker, p.job.Model, p.job.Route)
	if larger == protocol.LargerContinues && lease.Fit.PicksAdapter {
		return protocol.LargerRestarts
	}
	return larger
}

// noteLength keeps what a worker that has handed the call back found, and returns the end to go by.
func (p *part) noteLength(worker *fleet.Worker, reply *protocol.End) *protocol.End {
	switch {
	case reply.Outcome != protocol.OutcomeOutgrown:
	case reply.Length <= worker.MaxModelLen: // that would not keep the call from coming to it again
		return protocol.EndWith(protocol.OutcomeDeclined, apierror.New(http.StatusServiceUnavailable, "The limit of worker %s has fallen.", worker.Name))
	case p.job.StoredResponse != "" && p.job.Fields.Get("background").Bool():
		return protocol.EndWith(protocol.OutcomeRefused, apierror.New(http.StatusBadRequest,
			"A turn in the background must fit the limit of %d tokens of the worker that stores the conversation. Set a `max_output_tokens` that does, "+
				"or send all of the conversation as `input`, without `previous_response_id`.", worker.MaxModelLen).About("max_output_tokens"))
	case p.job.StoredResponse != "":
		return protocol.EndWith(protocol.OutcomeRefused, apierror.New(http.StatusBadRequest,
			"The conversation has outgrown the limit of %d tokens of the worker that stores it. Send all of it as `input`, without `previous_response_id`.",
			worker.MaxModelLen).About("previous_response_id"))
	default:
		p.length = reply.Length
	}
	return reply
}
