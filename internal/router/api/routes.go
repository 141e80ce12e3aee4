package api

import (
	"fmt"
	"net/http"
	"path"
	"regexp"
	"strings"

	"flotilla/internal/protocol"
)

// controlRoute matches the routes with which vLLM, SGLang and llama.cpp are
// steered or inspected.
var controlRoute = regexp.MustCompile(`^(/v1)?/(` + strings.Join([]string{
	`scale_elastic_ep`, `is_scaling_elastic_ep`, `sleep`, `wake_up`, `is_sleeping`, `pause.*`, `resume.*`, `is_paused`, `continue_generation`,
	`abort.*`, `reset_.*`, `flush_cache`, `clear_.*`, `(start|stop|dump)_.*`, `collective_rpc`, `(get_)?server_info`, `kv_event_sources`,
	`.*weight.*`, `(un)?load_lora_adapter.*`, `lora-adapters`, `release_memory_occupation`, `set_internal_state`, `configure_logging`,
	`freeze_gc`, `slow_down`, `(open|close)_session`, `hicache.*`, `slots`, `props`, `models/(un)?load`, `shutdown`, `sim`,
}, "|") + `)(/|$)`)

// ParseRoutes reads the values of --allow-route, each PATH or METHOD:PATH.
func ParseRoutes(values []string) (map[string]protocol.Route, error) {
	routes := map[string]protocol.Route{}
	for _, value := range values {
		route := protocol.Route{Method: http.MethodPost, Path: value, Unlisted: true}
		if method, rest, found := strings.Cut(value, ":"); found && !strings.HasPrefix(value, "/") {
			route.Method, route.Path = strings.ToUpper(method), rest
		}
		switch {
		case route.Method != http.MethodPost && route.Method != http.MethodGet,
			!strings.HasPrefix(route.Path, "/"), route.Path != path.Clean(route.Path), strings.ContainsAny(route.Path, "?#%*{ "):
			return nil, fmt.Errorf("--allow-route %q is not an exact path; give one like /v1/audio/speech or GET:/tokenizer_info", value)
		case controlRoute.MatchString(route.Path):
			return nil, fmt.Errorf("--allow-route %s would let any client control an engine; call it on the engine's own port", route.Path)
		}
		routes[route.Path] = route
	}
	return routes, nil
}

// findRoute returns the engine route at a path, with its {id} if it has one.
func (s *Server) findRoute(path string) (route protocol.Route, id string, found bool) {
	if route, id, found = protocol.FindRoute(path); !found {
		route, found = s.AllowedRoutes[path]
	}
	return route, id, found
}
