package vllm

import (
	"slices"

	"flotilla/internal/protocol"
	"flotilla/internal/worker/engine"
)

// ownRoutes are the routes for clients that some release or setting adds to the standard ones.
var ownRoutes = slices.Concat(
	engine.Posts(protocol.Route{Dialect: protocol.DialectUncounted},
		"/invocations", "/v1/chat/completions/batch", "/v1/decisions", "/v1/systemone", "/generative_scoring", "/cohere/v2/chat"),
	engine.Posts(protocol.Route{Dialect: protocol.DialectPooling}, "/v2/embed"),
	engine.Posts(protocol.Route{SkipsModel: true},
		"/v1/chat/completions/render", "/v1/completions/render", "/v1/messages/render", "/v1/responses/render",
		"/v1/chat/completions/derender", "/v1/completions/derender"),
)

var controlRoutes = []string{
	"/sleep", "/wake_up", "/is_sleeping", "/pause", "/resume", "/is_paused", "/abort_requests", "/checkpoint", "/fault_tolerance", "/*_elastic_ep",
	"/reset_*", "/release_*", "/*weight*", "/*load_lora_adapter", "/adapters",
	"/collective_rpc", "/kv_event_sources", "/get_world_size", "/server_info", "/*_profile",
}
