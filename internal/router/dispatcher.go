package router

import (
	"math/rand/v2"

	"github.com/prometheus/client_golang/prometheus"

	"flotilla/internal/metrics"
	"flotilla/internal/router/balance"
	"flotilla/internal/router/dispatch"
	"flotilla/internal/router/fleet"
	"flotilla/internal/router/history"
	"flotilla/internal/router/queue"
)

func newDispatcher(config Config, startID string, past *history.Recorder, registry prometheus.Registerer) *dispatch.Dispatcher {
	collector := metrics.NewCollector(config.Buckets)
	registry.MustRegister(collector)
	balancer := balance.New(balance.Policy(config.Policy), rand.New(rand.NewPCG(rand.Uint64(), rand.Uint64())))
	// The queue must fill before the memory does, since it turns requests away fairly.
	waiting := queue.New(queue.Limits{Requests: config.QueueSize, Bytes: config.MaxHeldBytes / 2, Wait: config.QueueTimeout})
	workers := fleet.New(fleet.Config{
		StartID: startID, Bounds: fleet.Bounds{Min: config.MinModelLen, Max: config.MaxModelLen},
		Compression: fleet.Compression(config.LinkCompression), Balancer: balancer, Registry: registry, Logger: config.Logger,
		LinkKeys: config.Security.LinkKeys(),
		OnView: func(view *fleet.View) {
			trackSeries(collector, view)
			past.Follow(view)
		},
		OnChange: waiting.Wake,
	})
	return dispatch.New(dispatch.Config{
		Fleet: workers, Balancer: balancer, Queue: waiting, Collector: collector, Registry: registry, OnFirstToken: past.FirstToken,
		MaxAttempts: config.MaxAttempts, MaxConcurrent: config.MaxConcurrentRequests, ResumeStreams: config.ResumeStreams,
		NoWorkerWait: config.NoWorkerTimeout, MaxSequences: config.MaxSequences, ExpectedModels: config.ExpectedModels,
	})
}

// trackSeries gives each worker its series, bounded by its model's limit.
func trackSeries(collector *metrics.Collector, view *fleet.View) {
	var engines []metrics.Engine
	for _, worker := range view.Workers {
		if model := worker.BaseModel(); model != "" {
			engines = append(engines, metrics.Engine{Model: model, Worker: worker.Name})
		}
	}
	limits := make(map[string]int, len(view.Models))
	for _, model := range view.Models {
		limits[model.ID] = model.Limit
	}
	collector.Track(metrics.Fleet{Engines: engines, Limits: limits})
}
