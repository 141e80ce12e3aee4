package sim

import (
	"encoding/json"
	"net/http"
	"sync/atomic"
)

// counts follow generation requests. Each that is received ends in exactly one
// of finished, aborted and failed, counted before the reply's end is written.
type counts struct {
	received atomic.Int64
	finished atomic.Int64
	aborted  atomic.Int64 // the client left
	failed   atomic.Int64 // refused, or ended by a fault
	tokenize atomic.Int64 // calls of /tokenize
}

func (s *Server) serveStats(w http.ResponseWriter, _ *http.Request) {
	// Outcomes are read first: a request is counted after it has left its
	// engine, so one that shows as ended never shows as running too.
	c := &s.counts
	totals := map[string]int{"finished": int(c.finished.Load()), "aborted": int(c.aborted.Load()), "failed": int(c.failed.Load())}
	for _, rank := range s.ranks {
		stats := rank.Stats()
		totals["running"] += stats.Running
		totals["waiting"] += stats.Waiting
		totals["preemptions"] += stats.Preemptions
		totals["lora_swaps"] += stats.Swaps
		if connector, found := s.connectors[rank]; found {
			totals["leases"] += stats.Leases
			totals["expired_leases"] += stats.ExpiredLeases
			totals["renewals"] += stats.Renewals
			totals["sending"] += connector.Sending()
			totals["queued_tickets"] += stats.QueuedRemote
			totals["receiving"] += stats.Receiving
			totals["transfers"] += stats.Transfers
			totals["wrong_transfers"] += stats.WrongTransfers
			totals["failed_transfers"] += stats.FailedTransfers
		}
	}
	totals["received"], totals["tokenize"] = int(c.received.Load()), int(c.tokenize.Load())
	body, _ := json.Marshal(totals) // numbers always encode
	writeJSON(w, http.StatusOK, body)
}
