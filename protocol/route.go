package protocol

import (
	"net/http"
	"slices"
	"strings"
)

// Dialect says how the bodies of a route are read.
type Dialect int

// The dialects. Those from DialectChat on generate tokens.
const (
	// DialectOpaque is relayed without looking at more than `model`.
	DialectOpaque Dialect = iota
	DialectTokenize
	DialectPooling        // embeddings, scores and classes
	DialectAudio          // a multipart upload
	DialectStoredResponse // a response that one engine holds; the id is in the path
	DialectChat
	DialectCompletion
	DialectResponses
	DialectMessages       // Anthropic's API
	DialectVLLMGenerate   // token ids in and out
	DialectSGLangGenerate // SGLang's native API
)

// Generates reports whether the route produces tokens, and so obeys the fleet limit.
func (d Dialect) Generates() bool { return d >= DialectChat }

// Chunked reports whether the route's replies have OpenAI's `choices` and `usage`,
// and its streams end with a usage chunk.
func (d Dialect) Chunked() bool {
	return d == DialectChat || d == DialectCompletion || d == DialectVLLMGenerate
}

// Route is an engine route that clients may reach through the fleet.
type Route struct {
	Method string
	// Path may have one segment {id}. Workers name the routes they have by it.
	Path    string
	Dialect Dialect
}

var routes = []Route{
	{http.MethodPost, "/v1/chat/completions", DialectChat},
	{http.MethodPost, "/v1/completions", DialectCompletion},
	{http.MethodPost, "/v1/responses", DialectResponses},
	{http.MethodGet, "/v1/responses/{id}", DialectStoredResponse},
	{http.MethodPost, "/v1/responses/{id}/cancel", DialectStoredResponse},
	{http.MethodPost, "/v1/messages", DialectMessages},
	{http.MethodPost, "/v1/messages/count_tokens", DialectOpaque},
	{http.MethodPost, "/inference/v1/generate", DialectVLLMGenerate},
	{http.MethodPost, "/generate", DialectSGLangGenerate},
	{http.MethodPost, "/tokenize", DialectTokenize},
	{http.MethodPost, "/detokenize", DialectOpaque},
	{http.MethodPost, "/v1/embeddings", DialectPooling},
	{http.MethodPost, "/pooling", DialectPooling},
	{http.MethodPost, "/classify", DialectPooling},
	{http.MethodPost, "/v1/classify", DialectPooling},
	{http.MethodPost, "/score", DialectPooling},
	{http.MethodPost, "/v1/score", DialectPooling},
	{http.MethodPost, "/rerank", DialectPooling},
	{http.MethodPost, "/v1/rerank", DialectPooling},
	{http.MethodPost, "/v2/rerank", DialectPooling},
	{http.MethodPost, "/v1/audio/transcriptions", DialectAudio},
	{http.MethodPost, "/v1/audio/translations", DialectAudio},
}

// Routes returns the routes that are relayed. Only listed ones are, because
// engines serve their control routes on the same port.
func Routes() []Route { return slices.Clone(routes) }

// FindRoute looks a path up, and returns its {id} if the route has one.
func FindRoute(path string) (route Route, id string, found bool) {
	for _, route := range routes {
		if route.Dialect != DialectStoredResponse {
			if route.Path == path {
				return route, "", true
			}
			continue
		}
		before, after, _ := strings.Cut(route.Path, "{id}")
		rest, starts := strings.CutPrefix(path, before)
		if id, ends := strings.CutSuffix(rest, after); starts && ends && IsPlainID(id) {
			return route, id, true
		}
	}
	return Route{}, "", false
}

// IsPlainID reports whether id can stand in a path without leading to another route.
func IsPlainID(id string) bool {
	const allowed = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-"
	return id != "" && len(id) <= 200 && strings.Trim(id, allowed) == ""
}
