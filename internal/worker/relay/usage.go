package relay

import (
	"flotilla/internal/metrics"
	"flotilla/internal/protocol"
	"flotilla/internal/protocol/jsonedit"
)

// readUsage returns the token counts of a reply, or nil if it has none.
func readUsage(dialect protocol.Dialect, reply jsonedit.Value) *metrics.Usage {
	usage := reply.Get("usage")
	switch dialect {
	case protocol.DialectResponses:
		return newUsage(usage.Get("input_tokens"), usage.Get("output_tokens"), usage.Get("input_tokens_details").Get("cached_tokens"))
	case protocol.DialectMessages:
		// Anthropic's input_tokens leaves out what the cache read and wrote.
		counts := newUsage(usage.Get("input_tokens"), usage.Get("output_tokens"), usage.Get("cache_read_input_tokens"))
		if counts != nil {
			read, _ := usage.Get("cache_read_input_tokens").Int()
			written, _ := usage.Get("cache_creation_input_tokens").Int()
			counts.Prompt += max(read, 0) + max(written, 0)
		}
		return counts
	case protocol.DialectSGLangGenerate:
		info := reply.Get("meta_info")
		return newUsage(info.Get("prompt_tokens"), info.Get("completion_tokens"), info.Get("cached_tokens"))
	}
	return openAIUsage(usage)
}

func openAIUsage(usage jsonedit.Value) *metrics.Usage {
	return newUsage(usage.Get("prompt_tokens"), usage.Get("completion_tokens"), usage.Get("prompt_tokens_details").Get("cached_tokens"))
}

func newUsage(promptField, completionField, cachedField jsonedit.Value) *metrics.Usage {
	prompt, hasPrompt := promptField.Int()
	completion, hasCompletion := completionField.Int()
	if !hasPrompt || !hasCompletion || prompt < 0 || completion < 0 {
		return nil
	}
	usage := &metrics.Usage{Prompt: prompt, Completion: completion}
	if cached, ok := cachedField.Int(); ok && cached >= 0 {
		usage.Cached = &cached
	}
	return usage
}

// readFinish returns why a reply that is not chunked ended, in vLLM's words, or
// "" if it has not.
func readFinish(dialect protocol.Dialect, reply jsonedit.Value) string {
	var reason string
	switch dialect {
	case protocol.DialectResponses:
		reason = reply.Get("status").Text()
	case protocol.DialectMessages:
		reason = reply.Get("stop_reason").Text()
	case protocol.DialectSGLangGenerate:
		reason = reply.Get("meta_info").Get("finish_reason").Get("type").Text()
	}
	switch reason {
	case "", "queued", "in_progress":
		return ""
	case "length", "max_tokens", "incomplete":
		return "length"
	case "abort", "cancelled":
		return "abort"
	case "failed":
		return "error"
	}
	return "stop"
}
