// Package admin serves the router's port for operators.
package admin

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/pprof"

	"github.com/prometheus/client_golang/prometheus"

	"flotilla/metrics"
	"flotilla/protocol"
	"flotilla/protocol/apierror"
	"flotilla/router/internal/access"
	"flotilla/router/internal/attach"
	"flotilla/router/internal/fleet"
)

// Config holds the admin port's settings.
type Config struct {
	Fleet    *fleet.Fleet
	Gatherer prometheus.Gatherer
	Status   Status
	// Keys open every route. Without any, those but /metrics are open only if Loopback.
	Keys access.Keys
	// Loopback says that the port is bound to an address that only this machine reaches.
	Loopback  bool
	Profiling bool

	Attached       *attach.Pool
	MaxPayloadSize int64
}

// New returns the admin port's handler.
func New(config Config) http.Handler {
	guarded := http.NewServeMux()
	routeStatus(guarded, config)
	for pattern, handler := range peerRoutes(config) {
		guarded.Handle(pattern, handler)
	}
	guarded.Handle("POST /control/{action}", control(config))
	for _, order := range []protocol.Command{protocol.CommandDrain, protocol.CommandCordon, protocol.CommandUncordon} {
		guarded.Handle("POST /workers/{name}/"+string(order), command(config.Fleet, order))
	}
	if config.Profiling {
		// Not pprof.Cmdline, which would show the keys that were given as flags.
		guarded.HandleFunc("GET /debug/pprof/", pprof.Index)
		guarded.HandleFunc("GET /debug/pprof/profile", pprof.Profile)
		guarded.HandleFunc("GET /debug/pprof/trace", pprof.Trace)
	}
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", metrics.Page(config.Gatherer))
	mux.Handle("/", guard(config, refusePlainly, guarded))
	return mux
}

func writeJSON[Body any](w http.ResponseWriter, body Body) { writeJSONAs(w, http.StatusOK, body) }

func writeJSONAs[Body any](w http.ResponseWriter, status int, body Body) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // a client that has left needs no answer
}

func writeText(w http.ResponseWriter, text string) {
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	_, _ = io.WriteString(w, text) // a client that has left needs no answer
}

func writeError(w http.ResponseWriter, refusal *apierror.Error) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(refusal.Status)
	_, _ = w.Write(refusal.Body()) // a client that has left needs no answer
}
