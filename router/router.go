// Package router serves a fleet of workers as one OpenAI-compatible server.
package router

import (
	"context"
	"log/slog"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"go.opentelemetry.io/otel/trace"

	"flotilla/cluster"
	"flotilla/metrics"
	"flotilla/protocol"
	"flotilla/router/internal/admin"
	"flotilla/router/internal/api"
	"flotilla/router/internal/balance"
	"flotilla/router/internal/budget"
	"flotilla/router/internal/dispatch"
	"flotilla/router/internal/fleet"
	"flotilla/router/internal/queue"
)

// Config holds a router's settings. Each has a flag of `flotilla router`.
type Config struct {
	// A port of 0 is a free one.
	Host      string
	Port      int
	AdminHost string
	AdminPort int

	APIKeys        []string
	APIKeyFile     string
	AdminKeys      []string
	CertFile       string // "" for no TLS
	KeyFile        string
	AllowedOrigins []string
	Profiling      bool

	MaxPayloadSize int64
	MaxHeaderSize  int
	MaxSequences   int
	MaxHeldBytes   int64
	ReadTimeout    time.Duration
	WriteTimeout   time.Duration // 0 for none

	Seeds           []string
	ClusterName     string
	ClusterHost     string
	AdvertiseHost   string
	GossipPort      int
	Security        cluster.Security
	LinkCompression string // auto, always or never

	MaxModelLen       int // 0 for no cap
	MinModelLen       int
	AllowRoutes       []string
	Shown             metrics.Shown
	ForceIncludeUsage bool
	KeepAliveInterval time.Duration
	Buckets           metrics.Buckets

	Policy                string // a value of --policy; "" is auto
	MaxAttempts           int
	ResumeStreams         bool
	MaxConcurrentRequests int // 0 for no bound
	QueueSize             int
	QueueBytes            int64
	QueueTimeout          time.Duration
	NoWorkerTimeout       time.Duration
	DrainDelay            time.Duration
	DrainTimeout          time.Duration

	Tracer trace.Tracer // nil for no spans
	Logger *slog.Logger
}

// Run serves until ctx ends, and then lets running requests finish for up to DrainTimeout.
func Run(ctx context.Context, config Config) error {
	log := config.Logger
	allowedRoutes, err := api.ParseRoutes(config.AllowRoutes)
	if err != nil {
		return err
	}
	credentials, err := loadCredentials(config)
	if err != nil {
		return err
	}
	apiPort, err := listen(ctx, config, config.Host, config.Port, "--host or --port")
	if err != nil {
		return err
	}
	defer apiPort.close()
	adminPort, err := listen(ctx, config, config.AdminHost, config.AdminPort, "--admin-host or --admin-port")
	if err != nil {
		return err
	}
	defer adminPort.close()

	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	startID := cluster.NewStartID()
	node, err := join(ctx, config, startID, registry)
	if err != nil {
		return err
	}
	defer func() { _ = node.Close() }() // peers notice a leave that failed by themselves

	dispatcher := newDispatcher(config, startID, registry)
	// Links outlive ctx, because draining requests still use them.
	following, stopFollowing := context.WithCancel(context.WithoutCancel(ctx))
	var follower sync.WaitGroup
	follower.Go(func() { dispatcher.Fleet.Run(following, node) })
	credentials.follow(following, &follower, log)
	defer follower.Wait()
	defer stopFollowing()

	handler := api.New(api.Config{
		Fleet: dispatcher.Fleet, Dispatcher: dispatcher, Registry: registry, Logger: log, Tracer: config.Tracer,
		Keys: credentials.apiKeys, Budget: budget.New(config.MaxHeldBytes), MaxPayloadSize: config.MaxPayloadSize,
		MaxHeaderSize: config.MaxHeaderSize, ReadTimeout: config.ReadTimeout, WriteTimeout: config.WriteTimeout,
		AllowedRoutes: allowedRoutes, Shown: config.Shown,
		ForceIncludeUsage: config.ForceIncludeUsage, KeepAliveInterval: config.KeepAliveInterval,
	})
	adminHandler := admin.New(admin.Config{
		Fleet: dispatcher.Fleet, Gatherer: registry, Keys: credentials.adminKeys, Loopback: adminPort.isLoopback(), Profiling: config.Profiling,
	})
	log.Info("listening", "api", apiPort.addr(), "admin", adminPort.addr(), "gossip", node.Addr(), "max_held_bytes", config.MaxHeldBytes)
	if !apiPort.isLoopback() && len(credentials.apiKeys()) == 0 {
		log.Warn("anyone who can reach the API may use it; --api-key closes it")
	}
	select {
	case err = <-apiPort.serve(api.AllowOrigins(config.AllowedOrigins, handler), credentials.tls()):
	case err = <-adminPort.forOperators().serve(adminHandler, nil):
	case <-ctx.Done():
		log.Info("draining")
		apiPort.drain(config.DrainTimeout, func(ctx context.Context) { handler.Drain(ctx, config.DrainDelay) })
	}
	return err
}

func join(ctx context.Context, config Config, startID string, registry prometheus.Registerer) (*cluster.Node, error) {
	address, err := cluster.ResolveAddress(ctx, config.ClusterHost, config.AdvertiseHost, config.Seeds, config.Logger)
	if err != nil {
		return nil, err
	}
	return cluster.Join(cluster.Config{
		Name: "router", Role: cluster.RoleRouter, StartID: startID, Protocol: protocol.Version, ClusterName: config.ClusterName,
		Address: address, Port: config.GossipPort, Seeds: config.Seeds, Security: config.Security, Logger: config.Logger, Registerer: registry,
	})
}

func newDispatcher(config Config, startID string, registry prometheus.Registerer) *dispatch.Dispatcher {
	collector := metrics.NewCollector(config.Buckets)
	registry.MustRegister(collector)
	balancer := balance.New(balance.Policy(config.Policy), rand.New(rand.NewPCG(rand.Uint64(), rand.Uint64())))
	waiting := queue.New(queue.Limits{Requests: config.QueueSize, Bytes: config.QueueBytes, Wait: config.QueueTimeout})
	workers := fleet.New(fleet.Config{
		StartID: startID, Bounds: fleet.Bounds{Min: config.MinModelLen, Max: config.MaxModelLen},
		Compression: fleet.Compression(config.LinkCompression), Balancer: balancer, Registry: registry, Logger: config.Logger,
		LinkKeys: config.Security.LinkKeys(),
		OnView:   func(view *fleet.View) { trackSeries(collector, view) },
		OnChange: waiting.Wake,
	})
	return dispatch.New(dispatch.Config{
		Fleet: workers, Balancer: balancer, Queue: waiting, Collector: collector, Registry: registry,
		MaxAttempts: config.MaxAttempts, MaxConcurrent: config.MaxConcurrentRequests, ResumeStreams: config.ResumeStreams,
		NoWorkerWait: config.NoWorkerTimeout, MaxSequences: config.MaxSequences,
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
	collector.Track(engines, limits, time.Now())
}
