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
}

func newTally(c *Call) tally {
	return tally{Call: c, generated: make([]int, len(c.Requests)), results: make([]*engine.Result, len(c.Requests))}
}

func (t *tally) count(out engine.Output) {
	t.generated[out.Index] += len(out.Tokens)
	t.results[out.Index] = out.Result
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
	cached := t.results[0].Cached
	created := len(t.Requests[0].Prompt)/engine.BlockSize*engine.BlockSize - cached

	b := appendCounts(nil, prompt, completion)
	if t.frontend.Rust {
		return append(b, rustUsageDetails+"}"...)
	}
	b = fmt.Appendf(b, `,"prompt_tokens_details":{"cached_tokens":%d`, cached)
	switch {
	case t.chat:
		b = fmt.Appendf(b, `,"created_cache_tokens":%d`, created)
	case !t.Stream:
		b = append(b, `,"created_cache_tokens":null`...)
	}
	if t.Stream {
		return append(b, "}}"...)
	}
	return append(b, `,"multimodal_tokens":null},"completion_tokens_details":null}`...)
}

// appendRunningUsage appends one choice's usage so far.
func (t *tally) appendRunningUsage(b []byte, index int) []byte {
	b = appendCounts(b, len(t.Requests[index].Prompt), t.generated[index])
	switch {
	case t.frontend.Rust:
		b = append(b, rustUsageDetails...)
	case t.chat:
		b = append(b, `,"completion_tokens_details":null`...)
	}
	return append(b, '}')
}

const rustUsageDetails = `,"prompt_tokens_details":null,"completion_tokens_details":{"reasoning_tokens":0}`

func appendCounts(b []byte, prompt, completion int) []byte {
	return fmt.Appendf(b, `{"prompt_tokens":%d,"total_tokens":%d,"completion_tokens":%d`, prompt, prompt+completion, completion)
}
