package relay

import (
	"cmp"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/jsonedit"
)

// readFinish returns why a reply that is not chunked ended, in vLLM's words, or
// "" if it has not.
func readFinish(dialect protocol.Dialect, reply jsonedit.Value) string {
	var reason string
	switch dialect {
	case protocol.DialectResponses:
		reason = reply.Get("status").Text()
	case protocol.DialectMessages:
		reason = cmp.Or(reply.Get("stop_reason").Text(), "abort") // for which vLLM gives none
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
