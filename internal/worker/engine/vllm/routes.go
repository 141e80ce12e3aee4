package vllm

import (
	"context"
	"errors"
	"net/http"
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

// dropPlaceholders withdraws the routes that the Rust frontend has only in order to answer 501,
// so that their requests go to other workers. An empty request can start no work.
func (v *adapter) dropPlaceholders(ctx context.Context) error {
	if v.traits.Name != rustName {
		return nil
	}
	var working []protocol.Route
	for _, route := range v.traits.OwnRoutes {
		_, err := v.client.Fetch(ctx, route.Path, []byte("{}"))
		refusal, answered := errors.AsType[*engine.StatusError](err)
		if err != nil && !answered {
			return err
		}
		if !answered || refusal.Status != http.StatusNotImplemented {
			working = append(working, route)
		}
	}
	v.traits.OwnRoutes = working
	return nil
}

var controlRoutes = []string{
	"/sleep", "/wake_up", "/is_sleeping", "/pause", "/resume", "/is_paused", "/abort_requests", "/checkpoint", "/fault_tolerance", "/*_elastic_ep",
	"/reset_*", "/release_*", "/*weight*", "/*load_lora_adapter", "/adapters",
	"/collective_rpc", "/kv_event_sources", "/get_world_size", "/server_info", "/*_profile",
}
