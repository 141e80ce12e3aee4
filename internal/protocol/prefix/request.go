package prefix

import (
	"github.com/cespare/xxhash/v2"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/jsonedit"
)

// A chain follows what an engine renders, not what the client sent, so a conversation has the same one in
// chat, Messages and Responses. What only some engines or templates render is left out. Leaving out too much
// sends a request to the worker of its last turn, for a prefill that any other would need too. Counting too
// much sends it away from its cache.

var (
	// seedFields keep equal texts apart in an engine's cache, or render them differently.
	seedFields = []string{
		"cache_salt", "extra_key", "lora_path", "lora", "chat_template", "chat_template_kwargs", "previous_response_id", "image_data",
	}
	// poolingFields are in the order in which templates usually render them.
	poolingFields = []string{"query", "text_1", "documents", "text_2", "messages", "input"}
)

// Scope names the part of an engine's cache that a request can use. model is the name of
// the model or adapter that serves it, and salt is its CacheSalt.
func Scope(model, salt string) string { return model + "\x00" + salt }

// Read returns the chain of a request's prompt, within a Scope.
func Read(scope string, dialect protocol.Dialect, body *jsonedit.Object) *Chain {
	c := &Chain{room: smallestBlock, Blocks: make([]uint64, 0, 2*fineBlocks)}
	c.digest.ResetWithSeed(seedOf(scope, dialect, body))
	r := reader{chain: c, dialect: dialect}
	if _, prompts := protocol.Prompts(dialect, body); prompts != nil {
		for _, prompt := range prompts {
			r.content(prompt, "", 0)
		}
		return c
	}
	// `tool_choice` hides tools only on SGLang, and on vLLM under a flag.
	r.tools(body.Get("tools"), "", false)
	switch dialect {
	case protocol.DialectChat:
		r.content(body.Get("documents"), "", 0)
		r.content(body.Get("messages"), "", 0)
	case protocol.DialectMessages:
		r.content(body.Get("system"), system, 0)
		r.content(body.Get("messages"), "", 0)
	case protocol.DialectResponses:
		r.content(body.Get("instructions"), system, 0)
		r.content(body.Get("input"), user, 0)
	default:
		for _, field := range poolingFields {
			r.content(body.Get(field), "", 0)
		}
	}
	r.endCalls()
	return c
}

func seedOf(scope string, dialect protocol.Dialect, body *jsonedit.Object) uint64 {
	seed := xxhash.Sum64String(scope)
	for i, field := range seedFields {
		if value := body.Get(field); !value.IsEmpty() {
			if hash, size := digest(value); !value.IsObject() || size > len("{}") {
				seed = mix(seed, hash+uint64(i))
			}
		}
	}
	// A template that knows levels of effort names the level at its start. Switching thinking off mostly changes its end.
	if effort := effortOf(dialect, body).Text(); effort != "" && effort != "none" {
		seed = mix(seed, xxhash.Sum64String(effort))
	}
	return seed
}

func effortOf(dialect protocol.Dialect, body *jsonedit.Object) jsonedit.Value {
	switch dialect {
	case protocol.DialectChat:
		return body.Get("reasoning_effort")
	case protocol.DialectMessages:
		return body.Get("output_config").Get("effort")
	case protocol.DialectResponses:
		return body.Get("reasoning").Get("effort")
	}
	return ""
}
