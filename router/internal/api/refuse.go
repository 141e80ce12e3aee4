package api

import (
	"net/http"

	"flotilla/protocol/apierror"
)

// Refuse turns away a caller whom the guard of another handler on this port has stopped,
// within the bounds of the API's own refusals.
func (s *Server) Refuse(w http.ResponseWriter, r *http.Request, refusal *apierror.Error) {
	client := newClient(w, s.WriteTimeout)
	defer client.finish(r)
	s.refusals.WithLabelValues(string(refusal.Reason)).Inc()
	s.answerBriefly(client, r, func() { writeError(client, refusal) })
}
