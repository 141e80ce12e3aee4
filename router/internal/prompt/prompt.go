// Package prompt estimates the work in a request without a tokenizer. The
// estimate steers balancing and never refuses a request.
package prompt

import (
	"slices"
	"strings"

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
	demand := balance.Demand{Sequences: 1, Streamed: body.Get("stream").Bool()}
	if !dialect.Generates() && dialect != protocol.DialectPooling {
		return demand
	}
	_, prompts := protocol.Prompts(dialect, body)
	for _, prompt := range prompts {
		demand.PromptTokens += Tokens(prompt)
	}
	for _, field := range []string{"system", "instructions", "tools", "messages", "input", "query", "documents", "text_1", "text_2"} {
		value := body.Get(field)
		if !value.First().IsObject() {
			demand.PromptTokens += len(value) / bytesPerToken
			continue
		}
		for message := range value.Elements() {
			demand.PromptTokens += messageTokens(message)
		}
	}
	n, _ := body.Get("n").Int()
	demand.Sequences = max(len(prompts), 1) * min(max(n, 1), maxChoices)
	return demand
}

// Tokens estimates the length of a bare prompt.
func Tokens(prompt jsonedit.Value) int {
	if prompt.IsArray() {
		return prompt.Len()
	}
	return len(prompt) / bytesPerToken
}

func messageTokens(message jsonedit.Value) int {
	size, media := len(message), 0
	for part := range message.Get("content").Elements() {
		if isMedia(part.Get("type").Text()) {
			size -= len(part)
			media++
		}
	}
	return size/bytesPerToken + media*mediaTokens
}

func isMedia(partType string) bool {
	return slices.ContainsFunc([]string{"image", "audio", "video", "file", "document"}, func(medium string) bool { return strings.Contains(partType, medium) })
}
