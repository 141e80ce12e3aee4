package api

import (
	"net/http"

	"flotilla/protocol"
	"flotilla/protocol/jsonedit"
)

// outcomeCancelled is a client that left, which is nobody's fault.
const outcomeCancelled = "cancelled"

// relay serves a request to an engine route and returns its outcome.
func (s *Server) relay(w http.ResponseWriter, r *http.Request, route protocol.Route, id string) string {
	job, refusal := s.admit(w, r, route, id)
	if refusal != nil {
		writeError(w, refusal)
		if refusal.Status == http.StatusServiceUnavailable {
			return string(protocol.OutcomeDeclined)
		}
		return string(protocol.OutcomeRefused)
	}
	reply := &reply{w: w}
	if job.Demand.Streamed {
		reply.keepAliveInterval = s.KeepAliveInterval
	}
	result, err := s.Dispatcher.Run(r.Context(), job, reply)
	reply.stopKeepAlive()
	if err != nil {
		return outcomeCancelled
	}
	end := result.End
	if end.Report != nil && len(end.Body) > 0 {
		end.Body = withMetrics(end.Body, result.Stats.JSON(s.Shown))
	}
	reply.finish(end)
	return string(end.Outcome)
}

// withMetrics adds the `metrics` object, if there is one, to a reply or usage chunk.
func withMetrics(body, metrics []byte) []byte {
	if metrics == nil {
		return body
	}
	object, err := jsonedit.Parse(body)
	if err != nil {
		return body
	}
	object.Set("metrics", jsonedit.Value(metrics))
	return object.Bytes()
}
