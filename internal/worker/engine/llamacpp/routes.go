package llamacpp

import (
	"net/http"
	"slices"

	"flotilla/internal/protocol"
)

// controlRoutes steer or inspect the server, or act on its machine.
var controlRoutes = []string{"/slots", "/props", "/lora-adapters", "/models/load", "/models/unload", "/tools", "/cors-proxy"}

// ownRoutes are the server's further routes for clients, each with the standard route
// that is switched on and off with it.
var ownRoutes = []struct {
	path    string
	dialect protocol.Dialect
	with    string
}{
	{"/chat/completions", protocol.DialectChat, "/v1/chat/completions"},
	{"/responses", protocol.DialectResponses, "/v1/responses"},
	{"/audio/transcriptions", protocol.DialectAudio, "/v1/audio/transcriptions"},
	{"/embedding", protocol.DialectPooling, "/v1/embeddings"},
	{"/embeddings", protocol.DialectPooling, "/v1/embeddings"},
	{"/reranking", protocol.DialectPooling, "/v1/rerank"},
	{"/v1/reranking", protocol.DialectPooling, "/v1/rerank"},
	{"/completion", protocol.DialectOpaque, "/v1/completions"},
	{"/completions", protocol.DialectOpaque, "/v1/completions"},
	{infillPath, protocol.DialectOpaque, "/v1/completions"},
	{templatePath, protocol.DialectOpaque, "/v1/chat/completions"},
}

const infillPath, templatePath = "/infill", "/apply-template"

// ownRoutesBeside returns those of a server that has these standard routes.
func ownRoutesBeside(standard []string) (routes []protocol.Route) {
	for _, own := range ownRoutes {
		if slices.Contains(standard, own.with) {
			routes = append(routes, protocol.Route{Method: http.MethodPost, Path: own.path, Dialect: own.dialect, SkipsModel: own.path == templatePath})
		}
	}
	return routes
}

// isNative reports whether the route generates in the server's own dialect.
func isNative(route protocol.Route) bool {
	return route.Path == "/completion" || route.Path == "/completions" || route.Path == infillPath
}
