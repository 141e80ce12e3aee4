package api

import (
	"context"
	"net/http"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/protocol/spans"
	"flotilla/internal/router/access"
	"flotilla/internal/router/dispatch"
)

// relay serves a request to an engine route. key is nil if the API is open.
func (s *Server) relay(w *client, r *http.Request, job *dispatch.Job, key *access.Key) {
	ctx, span := spans.Start(r.Context(), s.Tracer, spans.Call{Route: job.Route, Request: &job.Request, ClientHeader: r.Header})
	reply := &reply{w: w, voice: voiceOf(r, job.Request.ID, job)}
	job.Hold = s.Budget.Open(min(r.ContentLength, s.MaxPayloadSize))
	if key != nil {
		job.Tenant, job.Request.Owner = key.Tenant(), key.Name
	}
	refusal := s.enter()
	if refusal == nil {
		job.Body, refusal = s.readBody(w.ResponseWriter, r, job.Hold)
	}
	if refusal != nil {
		job.Hold.Release()
		s.leave()
		end := protocol.EndWith(protocol.OutcomeRefused, refusal)
		s.account(ctx, span, job, dispatch.Result{End: end})
		s.answerBriefly(w, r, func() { reply.finish(end) })
		return
	}
	defer s.leave()
	defer job.Hold.Release()

	result := s.run(ctx, r, job, key, reply)
	// A client that has its answer finds it counted.
	s.account(ctx, span, job, result)
	if result.End != nil {
		reply.finish(result.End)
	}
}

// run returns a result without an End if the client has left.
func (s *Server) run(ctx context.Context, r *http.Request, job *dispatch.Job, key *access.Key, reply *reply) dispatch.Result {
	if refusal := s.admit(r, job, key); refusal != nil {
		return dispatch.Result{End: protocol.EndWith(protocol.OutcomeRefused, refusal)}
	}
	if job.Streamed {
		reply.shortcut = newShortcut(r, s.WriteTimeout)
		if dialect := job.Route.Dialect; s.KeepAliveInterval > 0 {
			reply.startKeepAlive(s.KeepAliveInterval, dialect.Generates() || dialect == protocol.DialectAudio)
		}
	}
	result, left := s.Dispatcher.Run(ctx, job, reply)
	reply.stopKeepAlive()
	if left != nil {
		result.End = nil
	} else if dialect := job.Route.Dialect; result.Measured && (dialect.Chunked() || dialect == protocol.DialectResponses) {
		result.End.Body = withMetrics(result.End.Body, result.Stats.JSON(s.Shown))
	}
	return result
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
