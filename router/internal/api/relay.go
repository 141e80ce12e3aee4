package api

import (
	"net/http"

	"flotilla/protocol"
	"flotilla/protocol/jsonedit"
	"flotilla/router/internal/dispatch"
)

// relay serves a request to an engine route.
func (s *Server) relay(w http.ResponseWriter, r *http.Request, job *dispatch.Job) {
	ctx, span := s.startSpan(r, job)
	reply := &reply{w: w, dialect: job.Route.Dialect}
	var result dispatch.Result
	var left error
	refusal := s.enter()
	defer s.leave()
	if refusal == nil {
		refusal = s.admit(w, r, job)
	}
	if refusal != nil {
		result.End = protocol.EndWith(protocol.OutcomeRefused, refusal)
	} else {
		if job.Streamed {
			reply.keepAliveInterval = s.KeepAliveInterval
		}
		result, left = s.Dispatcher.Run(ctx, job, reply)
		reply.stopKeepAlive()
	}
	if left != nil {
		result.End = nil
	} else if dialect := job.Route.Dialect; result.Measured && (dialect.Chunked() || dialect == protocol.DialectResponses) {
		result.End.Body = withMetrics(result.End.Body, result.Stats.JSON(s.Shown))
	}
	// A client that has its answer finds it counted.
	s.account(ctx, span, job, result)
	if left == nil {
		reply.finish(result.End)
	}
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
