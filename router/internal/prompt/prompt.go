// Package prompt estimates the work in a request without a tokenizer. The
// estimate steers balancing and never refuses a request.
package prompt

import (
	"flotilla/protocol"
	"flotilla/protocol/jsonedit"
	"flotilla/router/internal/balance"
)

const (
	bytesPerToken = 4
	// mediaTokens stands for an image or a sound, whose size in bytes says little.
	mediaTokens = 1000
	// maxChoices keeps a wild `n`, which the engine will refuse, out of the books.
	maxChoices = 1 << 14
)

// Demand estimates what a request asks of a worker.
func Demand(dialect protocol.Dialect, body *jsonedit.Object) balance.Demand {
	demand := balance.Demand{Sequences: 1}
	switch dialect {
	case protocol.DialectChat:
		demand.PromptTokens = len(body.Get("tools")) / bytesPerToken
		for message := range body.Get("messages").Elements() {
			demand.PromptTokens += messageTokens(message)
		}
	case protocol.DialectCompletion:
		prompts := protocol.Prompts(body.Get("prompt"))
		demand.Sequences = len(prompts)
		for _, prompt := range prompts {
			if prompt.IsArray() {
				demand.PromptTokens += prompt.Len()
			} else {
				demand.PromptTokens += len(prompt) / bytesPerToken
			}
		}
	default:
		return demand
	}
	if n, _ := body.Get("n").Int(); n > 1 {
		demand.Sequences *= min(n, maxChoices)
	}
	demand.Streamed = body.Get("stream").Bool()
	return demand
}

func messageTokens(message jsonedit.Value) int {
	size, media := len(message), 0
	for part := range message.Get("content").Elements() {
		if part.IsObject() && !part.Get("text").IsSet() {
			size -= len(part)
			media++
		}
	}
	return size/bytesPerToken + media*mediaTokens
}
