package protocol

import (
	"net/http"
	"path"
	"slices"
	"strings"
)

//go:generate go tool msgp -io=false -tests=false
//msgp:limit arrays:1048576 maps:256

// Dialect says how the bodies of a route are read.
type Dialect string

// The dialects. Their values travel on the link.
const (
	// DialectOpaque is no dialect: such a route is relayed without looking at more than `model`.
	DialectOpaque         Dialect = ""
	DialectUncounted      Dialect = "uncounted" // runs the model on prompts that only the engine can count
	DialectTokenize       Dialect = "tokenize"
	DialectPooling        Dialect = "pooling"         // embeddings, scores and classes
	DialectAudio          Dialect = "audio"           // a multipart upload
	DialectStoredResponse Dialect = "stored_response" // a response that one engine holds; the id is in the path
	DialectChat           Dialect = "chat"
	DialectCompletion     Dialect = "completion"
	DialectResponses      Dialect = "responses"
	DialectMessages       Dialect = "messages"        // Anthropic's API
	DialectVLLMGenerate   Dialect = "vllm_generate"   // token ids in and out
	DialectSGLangGenerate Dialect = "sglang_generate" // SGLang's native API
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

// Route is an engine route that clients may reach through the fleet. Its method and
// path together name it.
type Route struct {
	Method string `msg:"method"`
	// Path has one segment {id} if the dialect is DialectStoredResponse.
	Path    string  `msg:"path"`
	Dialect Dialect `msg:"dialect,omitempty"`
	// SkipsModel marks a route that an engine serves while it is paused, such as one that renders a template.
	SkipsModel bool `msg:"skips_model,omitempty"`
	// Unlisted marks a route that an operator allowed. A worker that has not
	// announced it cannot know whether its engine has it.
	Unlisted bool `msg:"-"`
}

// RunsModel reports whether a call to the route has to wait while an engine is paused.
func (r Route) RunsModel() bool {
	return !r.SkipsModel && r.Dialect != DialectStoredResponse && r.Dialect != DialectTokenize
}

// Is reports whether both name the same route.
func (r Route) Is(other Route) bool { return r.Path == other.Path && r.Method == other.Method }

// Match reports whether a request's path is the route's, and returns its {id} if it has one.
func (r Route) Match(path string) (id string, matches bool) {
	if r.Dialect != DialectStoredResponse {
		return "", r.Path == path
	}
	before, after, _ := strings.Cut(r.Path, "{id}")
	rest, starts := strings.CutPrefix(path, before)
	if id, ends := strings.CutSuffix(rest, after); starts && ends && ResponseID(id).FitsPath() {
		return id, true
	}
	return "", false
}

// MatchRoute returns the first of the routes that takes a request, and its {id} if it has one.
func MatchRoute(routes []Route, method, path string) (route Route, id string, found bool) {
	for _, route := range routes {
		if id, matches := route.Match(path); matches && route.Method == method {
			return route, id, true
		}
	}
	return Route{}, "", false
}

// IsControlRoute reports whether one of the patterns covers the path. A pattern covers
// itself and all paths below it, and may have the wildcards of path.Match. It does so after
// any prefix too, since an engine can be told to serve under one.
func IsControlRoute(patterns []string, requestPath string) bool {
	segments := strings.Split(strings.Trim(requestPath, "/"), "/")
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		pattern = strings.Trim(pattern, "/")
		depth := strings.Count(pattern, "/") + 1
		for first := 0; first+depth <= len(segments); first++ {
			if matches, _ := path.Match(pattern, strings.Join(segments[first:first+depth], "/")); matches {
				return true
			}
		}
		return false
	})
}

var routes = []Route{
	{Method: http.MethodPost, Path: "/v1/chat/completions", Dialect: DialectChat},
	{Method: http.MethodPost, Path: "/v1/completions", Dialect: DialectCompletion},
	{Method: http.MethodPost, Path: "/v1/responses", Dialect: DialectResponses},
	{Method: http.MethodGet, Path: "/v1/responses/{id}", Dialect: DialectStoredResponse},
	{Method: http.MethodPost, Path: "/v1/responses/{id}/cancel", Dialect: DialectStoredResponse},
	{Method: http.MethodPost, Path: "/v1/messages", Dialect: DialectMessages},
	{Method: http.MethodPost, Path: "/v1/messages/count_tokens", SkipsModel: true},
	{Method: http.MethodPost, Path: "/inference/v1/generate", Dialect: DialectVLLMGenerate},
	{Method: http.MethodPost, Path: "/generate", Dialect: DialectSGLangGenerate},
	{Method: http.MethodPost, Path: "/tokenize", Dialect: DialectTokenize},
	{Method: http.MethodPost, Path: "/detokenize", SkipsModel: true},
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

// Routes returns the standard routes. A router knows these before any worker has
// announced one, so a request to one can wait in an empty fleet.
func Routes() []Route { return slices.Clone(routes) }

// FindRoute looks a path up among the standard routes, and returns its {id} if the route has one.
func FindRoute(path string) (route Route, id string, found bool) {
	for _, route := range routes {
		if id, matches := route.Match(path); matches {
			return route, id, true
		}
	}
	return Route{}, "", false
}
