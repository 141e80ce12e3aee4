package sim

import (
	"cmp"
	"encoding/json"
	"net/http"
	"sync/atomic"

	"github.com/cespare/xxhash/v2"

	"flotilla/worker/sim/internal/api"
)

// weights stand for what the model has learned. A request keeps those that it began with.
type weights struct {
	seed    atomic.Uint64 // is mixed into each request's
	version atomic.Pointer[string]
}

// load gives the weights of a name. Those of no name leave a request's seed as it is.
func (w *weights) load(name string) { w.seed.Store(xxhash.Sum64String(name) ^ xxhash.Sum64String("")) }

// isProbe reports whether a worker is studying the engine. Such a request is answered
// beside the scheduler, so that faults and counts are about a test's own requests alone.
func isProbe(r *http.Request) bool { return r.UserAgent() == "flotilla-probe" }

// serveRPC knows one method, reload_weights, and does nothing for the others.
func (s *Server) serveRPC(w http.ResponseWriter, r *http.Request) {
	s.answer(w, r, func(body []byte) ([]byte, *api.Error) {
		var call struct {
			Method    string `json:"method"`
			Arguments struct {
				Path string `json:"weights_path"`
			} `json:"kwargs"`
		}
		if json.Unmarshal(body, &call) == nil && call.Method == "reload_weights" {
			s.weights.load(cmp.Or(call.Arguments.Path, s.config.Weights))
		}
		return []byte(`{"results":[null]}`), nil
	})
}

func (s *Server) serveNewVersion(w http.ResponseWriter, r *http.Request) {
	s.answer(w, r, func(body []byte) ([]byte, *api.Error) {
		var call struct {
			Version *string `json:"new_version"`
		}
		if json.Unmarshal(body, &call) != nil || call.Version == nil {
			return nil, s.frontend.Failure(http.StatusBadRequest, "new_version must be a string.")
		}
		s.weights.version.Store(call.Version)
		return []byte(`{"success":true}`), nil
	})
}

func (s *Server) serveWeightInfo(w http.ResponseWriter, _ *http.Request) {
	body, _ := json.Marshal(struct { // a string always encodes
		Version *string `json:"weight_version"`
	}{cmp.Or(s.weights.version.Load(), new("default"))})
	writeJSON(w, http.StatusOK, body)
}
