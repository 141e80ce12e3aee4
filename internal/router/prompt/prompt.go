// Package prompt reads what a request asks of a worker, without a tokenizer. The
// result steers balancing and never refuses a request.
package prompt

import (
	"github.com/cespare/xxhash/v2"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/protocol/prefix"
	"flotilla/internal/router/balance"
)

// maxChoices keeps a wild `n`, which the engine will refuse, out of the books.
const maxChoices = 1 << 14

// Demand hashes the whole prompt, so it is best called with no lock held. scope is a
// prefix.Scope, and session may be "".
func Demand(scope, session string, dialect protocol.Dialect, body *jsonedit.Object) balance.Demand {
	demand := balance.Demand{Sequences: 1, Streamed: body.Get("stream").Bool(), Generates: dialect.Generates()}
	if !dialect.Generates() && dialect != protocol.DialectPooling {
		return demand
	}
	if session != "" {
		demand.Session = xxhash.Sum64String(scope + "\x00" + session)
	}
	demand.Prompt = prefix.Read(scope, dialect, body)
	for _, field := range []string{"max_tokens", "max_completion_tokens", "max_output_tokens"} {
		if tokens, _ := body.Get(field).Int(); tokens > 0 {
			demand.MaxTokens = tokens
		}
	}
	_, prompts := protocol.Prompts(dialect, body)
	n, _ := body.Get("n").Int()
	demand.Sequences = max(len(prompts), 1) * min(max(n, 1), maxChoices)
	return demand
}
