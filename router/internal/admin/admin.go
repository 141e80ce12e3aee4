// Package admin serves the router's port for operators.
package admin

import (
	"encoding/json"
	"net/http"

	"github.com/prometheus/client_golang/prometheus"

	"flotilla/metrics"
	"flotilla/protocol"
	"flotilla/router/internal/fleet"
)

// New returns the admin port's handler.
func New(workers *fleet.Fleet, gatherer prometheus.Gatherer) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", metrics.Page(gatherer))
	mux.HandleFunc("GET /workers", func(w http.ResponseWriter, _ *http.Request) {
		list := workerList{Workers: []workerEntry{}}
		for _, worker := range workers.View().Workers {
			list.Workers = append(list.Workers, entryFor(worker))
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(list) // a client that has left needs no answer
	})
	for _, order := range []protocol.Command{protocol.CommandDrain, protocol.CommandCordon, protocol.CommandUncordon} {
		mux.Handle("POST /workers/{name}/"+string(order), command(workers, order))
	}
	// A web page that the operator happens to visit must not be able to give orders.
	return http.NewCrossOriginProtection().Handler(mux)
}

type workerList struct {
	Workers []workerEntry `json:"workers"`
}

type workerEntry struct {
	Name           string         `json:"name"`
	State          protocol.State `json:"state"`
	Reason         string         `json:"reason,omitempty"`
	Resting        bool           `json:"resting,omitempty"`
	Address        string         `json:"address"`
	Engine         string         `json:"engine,omitempty"`
	EngineVersion  string         `json:"engine_version,omitempty"`
	Models         []string       `json:"models"`
	MaxModelLen    *int           `json:"max_model_len"`
	WeightsVersion string         `json:"weights_version,omitempty"`
	Routes         []string       `json:"routes,omitempty"`
	InFlight       int            `json:"in_flight"`
	Sequences      int            `json:"sequences"`
	QueuedTokens   int            `json:"queued_tokens"`
	EngineRunning  *int           `json:"engine_running"`
	EngineWaiting  *int           `json:"engine_waiting"`
	KVCacheUsage   *float64       `json:"kv_cache_usage"`
}

func entryFor(worker *fleet.Worker) workerEntry {
	account := worker.Account.Statement()
	entry := workerEntry{
		Name: worker.Name, State: worker.State, Reason: worker.Reason, Address: worker.Addr,
		Engine: worker.Engine, EngineVersion: worker.EngineVersion, Models: []string{},
		WeightsVersion: worker.WeightsVersion, Routes: worker.Routes,
		Resting: account.Resting, InFlight: account.Requests, Sequences: account.Total.Sequences, QueuedTokens: account.Total.QueuedTokens,
	}
	for _, model := range worker.Models {
		entry.Models = append(entry.Models, model.ID)
	}
	if worker.MaxModelLen > 0 {
		entry.MaxModelLen = &worker.MaxModelLen
	}
	if load := account.Engine; load != nil {
		entry.EngineRunning, entry.EngineWaiting, entry.KVCacheUsage = &load.Running, &load.Waiting, load.KVUsage
	}
	return entry
}
