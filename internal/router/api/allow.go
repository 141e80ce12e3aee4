package api

import (
	"fmt"
	"net/http"
	"path"
	"strings"
	"unicode"

	"flotilla/internal/protocol"
)

// controlRoutes are the patterns of the routes with which engines are steered or inspected.
// They let a router refuse an --allow-route before it has met a worker. Each worker
// also has the list of its own engine.
var controlRoutes = []string{
	// Running and stopping
	"/sleep", "/wake_up", "/is_sleeping", "/pause*", "/resume*", "/is_paused", "/continue_generation", "/abort*", "/shutdown*",
	"/slow_down", "/gate", "/checkpoint", "/fault_tolerance", "/*_elastic_ep", "/pd_role_switch",
	// Caches and memory
	"/reset_*", "/flush_*", "/clear_*", "/release_*", "/freeze_gc", "/*hicache*", "/unified-cache", "/slots", "/*_session", "/*_external_corp*",
	// Weights, adapters and models
	"/*weight*", "/*lora_adapter*", "/lora-adapters", "/adapters", "/models/load", "/models/unload",
	"/api/pull", "/api/push", "/api/create", "/api/copy", "/api/delete", "/api/blobs",
	// What engines say to each other
	"/collective_rpc", "/kv_event_sources", "/get_world_size", "/*transfer_engine_info", "/scheduler_receive_*", "/send", "/internal/peer",
	// Settings and debugging
	"/*server_info", "/props", "/set_*", "/configure_*", "/start_*", "/stop_*", "/dump_*", "/dumper", "/sim",
	// Acting on the engine's machine, or from it
	"/tools", "/cors-proxy",
}

// ParseRoutes reads the values of --allow-route, each PATH or METHOD:PATH. It refuses any
// that would not be relayed. isOperators tells the paths that OperatorRoutes will have.
func ParseRoutes(values []string, isOperators func(path string) bool) (routes []protocol.Route, err error) {
	for _, value := range values {
		route := protocol.Route{Method: http.MethodPost, Path: value, Unlisted: true}
		if method, rest, found := strings.Cut(value, ":"); found && !strings.HasPrefix(value, "/") {
			route.Method, route.Path = strings.ToUpper(method), rest
		}
		_, storedID, _ := protocol.MatchRoute(protocol.Routes(), route.Method, route.Path)
		switch {
		case route.Method != http.MethodPost && route.Method != http.MethodGet, !isExactPath(route.Path):
			return nil, fmt.Errorf("--allow-route %q is not an exact path; give one like /v1/audio/speech or GET:/tokenizer_info", value)
		case protocol.IsControlRoute(controlRoutes, strings.ToLower(route.Path)):
			return nil, fmt.Errorf("--allow-route %s would let any client control an engine; call it on the engine's own port", route.Path)
		case ownRoute(route.Path) != nil, isOperators(route.Path):
			return nil, fmt.Errorf("--allow-route %s cannot be relayed, because the router answers that path itself; call it on the engine's own port", route.Path)
		case storedID != "":
			return nil, fmt.Errorf("--allow-route %s cannot be relayed, because it is the path of the stored response %q; call it on the engine's own port", value, storedID)
		}
		routes = append(routes, route)
	}
	return routes, nil
}

func isExactPath(text string) bool {
	return strings.HasPrefix(text, "/") && text == path.Clean(text) && !strings.ContainsAny(text, "?#%*{ ") &&
		!strings.ContainsFunc(text, func(c rune) bool { return !unicode.IsPrint(c) })
}
