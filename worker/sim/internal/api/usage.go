package api

import (
	"encoding/json"
	"fmt"

	"flotilla/worker/sim/internal/engine"
)

// tally follows the choices of a reply.
type tally struct {
	*Call
	generated []int
	results   []*engine.Result
	parsers   []*parser // or none, for a chat or completion that has only text
}

func newTally(c *Call) tally {
	t := tally{Call: c, generated: make([]int, len(c.Requests)), results: make([]*engine.Result, len(c.Requests))}
	if c.route == Messages || c.route == Responses || c.chat && (c.parsesCalls || c.Requests[0].Task.Thinks) {
		for i := range c.Requests {
			t.parsers = append(t.parsers, newParser(c, &c.Requests[i]))
		}
	}
	return t
}

// count records an output, and returns what a parser makes of it.
func (t *tally) count(out engine.Output) []fragment {
	t.generated[out.Index] += len(out.Tokens)
	t.results[out.Index] = out.Result
	if t.parsers == nil {
		return nil
	}
	return t.parsers[out.Index].read(out)
}

// finish returns the finish reason of a choice that has ended.
func (t *tally) finish(index int) engine.Finish {
	if t.parsers == nil {
		return t.results[index].Finish
	}
	return t.parsers[index].finish(t.results[index])
}

// cacheTokens returns how many tokens of the first prompt were found in the cache, and how many were added to it.
func (t *tally) cacheTokens() (cached, created int) {
	cached = t.results[0].Cached
	if received := t.results[0].Received; t.ticket.RemotePrefill {
		// vLLM reports the hits of the engine that gave the ticket.
		return valueOr(t.ticket.Cached, cached+received), max(len(t.Requests[0].Prompt)/engine.BlockSize*engine.BlockSize-cached-received, 0)
	}
	return cached, len(t.Requests[0].Prompt)/engine.BlockSize*engine.BlockSize - cached
}

// outputDetails returns the completion_tokens_details of some choices.
func (t *tally) outputDetails(first, end int) string {
	if !t.frontend.Rust && !t.Requests[0].Task.Thinks {
		return "null"
	}
	tokens := 0
	for i := first; i < min(end, len(t.parsers)); i++ {
		tokens += t.parsers[i].reasoningTokens
	}
	return fmt.Sprintf(`{"reasoning_tokens":%d}`, tokens)
}

// usage returns the usage of a reply whose choices have all ended. Python
// drops null fields from a stream, and keeps them in a body.
func (t *tally) usage() json.RawMessage {
	var prompt, completion int
	for i, req := range t.Requests {
		if i%t.n == 0 {
			prompt += len(req.Prompt)
		}
		completion += t.generated[i]
	}
	cached, created := t.cacheTokens()
	details := t.outputDetails(0, len(t.Requests))

	b := appendCounts(nil, prompt, completion)
	if t.frontend.Rust {
		return append(b, rustUsageDetails+details+"}"...)
	}
	b = fmt.Appendf(b, `,"prompt_tokens_details":{"cached_tokens":%d`, cached)
	switch {
	case t.chat:
		b = fmt.Appendf(b, `,"created_cache_tokens":%d`, created)
	case !t.Stream:
		b = append(b, `,"created_cache_tokens":null`...)
	}
	if !t.Stream {
		b = append(b, `,"multimodal_tokens":null`...)
	} else if details == "null" {
		return append(b, "}}"...)
	}
	return append(b, `},"completion_tokens_details":`+details+"}"...)
}

// appendRunningUsage appends one choice's usage so far.
func (t *tally) appendRunningUsage(b []byte, index int) []byte {
	b = appendCounts(b, len(t.Requests[index].Prompt), t.generated[index])
	switch {
	case t.frontend.Rust:
		b = append(b, rustUsageDetails+t.outputDetails(index, index+1)...)
	case t.chat:
		b = append(b, `,"completion_tokens_details":`+t.outputDetails(index, index+1)...)
	}
	return append(b, '}')
}

const rustUsageDetails = `,"prompt_tokens_details":null,"completion_tokens_details":`

func appendCounts(b []byte, prompt, completion int) []byte {
	return fmt.Appendf(b, `{"prompt_tokens":%d,"total_tokens":%d,"completion_tokens":%d`, prompt, prompt+completion, completion)
}
