// Package admin serves the router's port for operators.
package admin

import (
	"encoding/json"
	"net/http"
	"net/http/pprof"

	"github.com/prometheus/client_golang/prometheus"

	"flotilla/metrics"
	"flotilla/protocol"
	"flotilla/protocol/apierror"
	"flotilla/router/internal/access"
	"flotilla/router/internal/fleet"
)

// Config holds the admin port's settings.
type Config struct {
	Fleet    *fleet.Fleet
	Gatherer prometheus.Gatherer
	// Keys open every route. Without any, those but /metrics are open only if Loopback.
	Keys access.Keys
	// Loopback says that the port is bound to an address that only this machine reaches.
	Loopback  bool
	Profiling bool
}

// New returns the admin port's handler.
func New(config Config) http.Handler {
	guarded := http.NewServeMux()
	guarded.Handle("GET /workers", listWorkers(config.Fleet))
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
	mux.Handle("/", guard(config, guarded))
	return mux
}

func writeJSON[Body any](w http.ResponseWriter, body Body) {
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(body) // a client that has left needs no answer
}

func writeError(w http.ResponseWriter, refusal *apierror.Error) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(refusal.Status)
	_, _ = w.Write(refusal.Body()) // a client that has left needs no answer
}
