package admin

import (
	"net/http"

	"flotilla/internal/protocol/apierror"
	"flotilla/internal/router/quarantine"
)

// BanList is the reply of GET /bans. It has the suspects too.
type BanList struct {
	Bans []quarantine.Record `json:"bans"`
}

func routeBans(mux *http.ServeMux, records *quarantine.Quarantine) {
	mux.HandleFunc("GET /bans", func(w http.ResponseWriter, _ *http.Request) { writeJSON(w, BanList{records.Records()}) })
	mux.HandleFunc("DELETE /bans/{id}", func(w http.ResponseWriter, r *http.Request) {
		if id := r.PathValue("id"); !records.Lift(id) {
			writeError(w, apierror.New(http.StatusNotFound, "This router has no ban %.40q. Each router has its own, which GET /bans lists.", id))
			return
		}
		w.WriteHeader(http.StatusNoContent)
	})
}
