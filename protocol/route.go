package protocol

import "net/http"

// Dialect says how the bodies of a route are read.
type Dialect int

// The dialects.
const (
	// DialectOpaque is relayed without looking at more than `model`.
	DialectOpaque Dialect = iota
	DialectChat
	DialectCompletion
	DialectTokenize
)

// Generates reports whether the route produces tokens, and so obeys the fleet limit.
func (d Dialect) Generates() bool { return d == DialectChat || d == DialectCompletion }

// Route is an engine route that clients may reach through the fleet.
type Route struct {
	Method  string
	Path    string
	Dialect Dialect
}

var routes = []Route{
	{http.MethodPost, "/v1/chat/completions", DialectChat},
	{http.MethodPost, "/v1/completions", DialectCompletion},
	{http.MethodPost, "/tokenize", DialectTokenize},
	{http.MethodPost, "/detokenize", DialectOpaque},
}

// FindRoute looks a path up. Only listed routes are relayed, because engines
// serve their control routes on the same port.
func FindRoute(path string) (Route, bool) {
	for _, route := range routes {
		if route.Path == path {
			return route, true
		}
	}
	return Route{}, false
}
