// Package api serves the router's public, OpenAI-compatible port.
package api

import (
	"encoding/json"
	"log/slog"
	"net/http"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.opentelemetry.io/otel/trace"

	"flotilla/metrics"
	"flotilla/protocol"
	"flotilla/protocol/apierror"
	"flotilla/router/internal/dispatch"
	"flotilla/router/internal/fleet"
)

// Config holds the API's settings.
type Config struct {
	Fleet      *fleet.Fleet
	Dispatcher *dispatch.Dispatcher
	Registry   *prometheus.Registry
	Logger     *slog.Logger
	Tracer     trace.Tracer // nil for no spans

	// AllowedRoutes are relayed beside the listed ones. ParseRoutes makes them.
	AllowedRoutes     map[string]protocol.Route
	MaxPayloadSize    int64
	Shown             metrics.Shown
	ForceIncludeUsage bool
	KeepAliveInterval time.Duration // 0 for no keep-alive comments
}

// Server is the API's handler.
type Server struct {
	Config
	own map[string]http.HandlerFunc // the GET routes that the router answers itself
	tallies
	door
}

// New returns the handler.
func New(config Config) *Server {
	s := &Server{Config: config, tallies: newTallies(config.Registry)}
	s.own = map[string]http.HandlerFunc{
		"/v1/models": s.listModels,
		"/health":    s.health,
		"/readiness": s.health,
		"/liveness":  func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusOK) },
		"/metrics":   metrics.Page(config.Registry).ServeHTTP,
	}
	return s
}

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	id := requestID(r)
	w.Header().Set("X-Request-Id", id)
	method, handler := s.route(r.URL.Path, id)
	switch {
	case handler == nil:
		writeError(w, apierror.New(http.StatusNotFound, "There is no route %s here. Chat is at POST /v1/chat/completions.", r.URL.Path))
	case r.Method != method && (method != http.MethodGet || r.Method != http.MethodHead):
		w.Header().Set("Allow", method)
		writeError(w, apierror.New(http.StatusMethodNotAllowed, "%s takes %s, not %s.", r.URL.Path, method, r.Method))
	default:
		handler(w, r)
	}
}

func (s *Server) route(path, id string) (method string, handler http.HandlerFunc) {
	if handler := s.own[path]; handler != nil {
		return http.MethodGet, handler
	}
	if route, storedID, found := s.findRoute(path); found {
		return route.Method, func(w http.ResponseWriter, r *http.Request) { s.relay(w, r, newJob(r, route, id, storedID)) }
	}
	if model, found := strings.CutPrefix(path, "/v1/models/"); found {
		return http.MethodGet, func(w http.ResponseWriter, _ *http.Request) { s.showModel(w, model) }
	}
	return "", nil
}

func (s *Server) health(w http.ResponseWriter, r *http.Request) {
	switch {
	case s.probed(r.URL.Path == "/readiness"):
		writeError(w, errShuttingDown)
	case !s.Fleet.View().Ready():
		writeError(w, errNoWorkers)
	}
}

var errNoWorkers = apierror.New(http.StatusServiceUnavailable,
	"No worker is ready. If none is starting, add one with: flotilla worker --join ROUTER --engine-url URL")

func writeError(w http.ResponseWriter, err *apierror.Error) {
	writeWhole(w, err.Status, protocol.JSONHeaders(), err.Body())
}

func writeJSON[Body modelEntry | modelList](w http.ResponseWriter, body Body) {
	text, _ := json.Marshal(body) // strings and numbers always encode
	writeWhole(w, http.StatusOK, protocol.JSONHeaders(), text)
}
