package protocol

import (
	"net/http"
	"slices"
	"strings"
)

// Dialect says how the bodies of a route are read.
type Dialect int

// The dialects. Their numbers and order mean nothing.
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
func (d Dialect) Generates() bool {
	return d.Chunked() || d == DialectResponses || d == DialectMessages || d == DialectSGLangGenerate
}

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
	// Unlisted marks a route that an operator allowed. Workers cannot know
	// whether their engine has it.
	Unlisted bool
}

// RunsModel reports whether a call to the route has to wait while an engine is paused.
func (r Route) RunsModel() bool {
	return r.Dialect != DialectStoredResponse && r.Dialect != DialectTokenize && r.Path != "/detokenize" && r.Path != "/v1/messages/count_tokens"
}

var routes = []Route{
	{Method: http.MethodPost, Path: "/v1/chat/completions", Dialect: DialectChat},
	{Method: http.MethodPost, Path: "/v1/completions", Dialect: DialectCompletion},
	{Method: http.MethodPost, Path: "/v1/responses", Dialect: DialectResponses},
	{Method: http.MethodGet, Path: "/v1/responses/{id}", Dialect: DialectStoredResponse},
	{Method: http.MethodPost, Path: "/v1/responses/{id}/cancel", Dialect: DialectStoredResponse},
	{Method: http.MethodPost, Path: "/v1/messages", Dialect: DialectMessages},
	{Method: http.MethodPost, Path: "/v1/messages/count_tokens", Dialect: DialectOpaque},
	{Method: http.MethodPost, Path: "/inference/v1/generate", Dialect: DialectVLLMGenerate},
	{Method: http.MethodPost, Path: "/generate", Dialect: DialectSGLangGenerate},
	{Method: http.MethodPost, Path: "/tokenize", Dialect: DialectTokenize},
	{Method: http.MethodPost, Path: "/detokenize", Dialect: DialectOpaque},
	{Method: http.MethodPost, Path: "/v1/embeddings", Dialect: DialectPooling},
	{Method: http.MethodPost, Path: "/pooling", Dialect: DialectPooling},
	{Method: http.MethodPost, Path: "/classify", Dialect: DialectPooling},
	{Method: http.MethodPost, Path: "/v1/classify", Dialect: DialectPooling},
	{Method: http.MethodPost, Path: "/score", Dialect: DialectPooling},
	{Method: http.MethodPost, Path: "/v1/score", Dialect: DialectPooling},
	{Method: http.MethodPost, Path: "/rerank", Dialect: DialectPooling},
	{Method: http.MethodPost, Path: "/v1/rerank", Dialect: DialectPooling},
	{Method: http.MethodPost, Path: "/v2/rerank", Dialect: DialectPooling},
	{Method: http.MethodPost, Path: "/v1/audio/transcriptions", Dialect: DialectAudio},
	{Method: http.MethodPost, Path: "/v1/audio/translations", Dialect: DialectAudio},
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
		if id, ends := strings.CutSuffix(rest, after); starts && ends && ResponseID(id).FitsPath() {
			return route, id, true
		}
	}
	return Route{}, "", false
}
