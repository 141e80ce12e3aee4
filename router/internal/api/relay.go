package api

import (
	"net/http"

	"flotilla/protocol"
	"flotilla/protocol/jsonedit"
	"flotilla/router/internal/dispatch"
)

// outcomeCancelled is a client that left, which is nobody's fault.
const outcomeCancelled = "cancelled"

// relay serves a request to an engine route and returns its outcome.
func (s *Server) relay(w http.ResponseWriter, r *http.Request, job *dispatch.Job) string {
	reply := &reply{w: w, dialect: job.Route.Dialect}
	if refusal := s.admit(w, r, job); refusal != nil {
		end := protocol.EndWith(protocol.OutcomeRefused, refusal)
		if refusal.Status == http.StatusServiceUnavailable {
			end.Outcome = protocol.OutcomeDeclined
		}
		reply.finish(end)
		return string(end.Outcome)
	}
	if job.Demand.Streamed {
		reply.keepAliveInterval = s.KeepAliveInterval
	}
	result, err := s.Dispatcher.Run(r.Context(), job, reply)
	reply.stopKeepAlive()
	if err != nil {
		return outcomeCancelled
	}
	end := result.End
	if dialect := job.Route.Dialect; end.Report != nil && (dialect.Chunked() || dialect == protocol.DialectResponses) {
		end.Body = withMetrics(end.Body, result.Stats.JSON(s.Shown))
	}
	reply.finish(end)
	return string(end.Outcome)
}

// withMetrics adds the `metrics` object, if there is one, beside the usage of a
// reply or of a stream's last event.
func withMetrics(body, metrics []byte) []byte {
	object, err := jsonedit.Parse(body)
	if err != nil || metrics == nil {
		return body
	}
	if response := object.Get("response"); response.IsObject() {
		object.Set("response", response.With("metrics", jsonedit.Value(metrics)))
	} else {
		object.Set("metrics", jsonedit.Value(metrics))
	}
	return object.Bytes()
}
