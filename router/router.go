// Package router serves a fleet of workers as one OpenAI-compatible server.
package router

import (
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"go.opentelemetry.io/otel/trace"

	"flotilla/cluster"
	"flotilla/metrics"
	"flotilla/router/internal/admin"
	"flotilla/router/internal/api"
	"flotilla/router/internal/attach"
	"flotilla/router/internal/balance"
	"flotilla/router/internal/budget"
	"flotilla/router/internal/dispatch"
	"flotilla/router/internal/fleet"
	"flotilla/router/internal/history"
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

	// EngineURLs each get a worker in this process, as do the engines that admin calls add.
	EngineURLs   []string
	EngineAPIKey string
	// RunWorker runs such a worker until ctx ends and it has drained.
	RunWorker func(ctx context.Context, engine Engine) error

	MaxModelLen       int // 0 for no cap
	MinModelLen       int
	AllowRoutes       []string
	RequestIDHeaders  []string // read before X-Request-Id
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

// Engine says what a worker inside the router's process is to attach to.
type Engine = attach.Engine

// Run serves until ctx ends, and then lets running requests finish for up to DrainTimeout.
func Run(ctx context.Context, config Config) error {
	log := config.Logger
	allowedRoutes, err := api.ParseRoutes(config.AllowRoutes)
	if err != nil {
		return err
	}
	for _, url := range config.EngineURLs {
		if _, err := attach.ParseURL(url); err != nil {
			return fmt.Errorf("--worker-urls: %w", err)
		}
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

	past := history.New()
	dispatcher := newDispatcher(config, startID, past, registry)
	// Links outlive ctx, because draining requests still use them.
	following, stopFollowing := context.WithCancel(context.WithoutCancel(ctx))
	var follower sync.WaitGroup
	follower.Go(func() { dispatcher.Fleet.Run(following, node) })
	follower.Go(func() { past.Run(following, loadOf(dispatcher)) })
	credentials.follow(following, &follower, log)
	defer follower.Wait()
	defer stopFollowing()
	attached := attach.New(attach.Config{Run: config.RunWorker, APIKey: config.EngineAPIKey, Seed: node.Addr(), Logger: log})
	defer func() {
		apiPort.close() // cuts off what outlasted the drain, which the workers would wait for again
		attached.Close()
	}()

	handler := api.New(api.Config{
		Fleet: dispatcher.Fleet, Dispatcher: dispatcher, Registry: registry, Logger: log, Tracer: config.Tracer,
		Keys: credentials.apiKeys, Budget: budget.New(config.MaxHeldBytes), MaxPayloadSize: config.MaxPayloadSize,
		MaxHeaderSize: config.MaxHeaderSize, ReadTimeout: config.ReadTimeout, WriteTimeout: config.WriteTimeout,
		AllowedRoutes: allowedRoutes, Shown: config.Shown, History: past,
		ForceIncludeUsage: config.ForceIncludeUsage, KeepAliveInterval: config.KeepAliveInterval,
	})
	adminConfig := admin.Config{
		Status: newStatus(config, past, apiPort.addr(), node.Addr()),

		Fleet: dispatcher.Fleet, Gatherer: registry, Keys: credentials.adminKeys, Loopback: adminPort.isLoopback(), Profiling: config.Profiling,
		Attached: attached, MaxPayloadSize: config.MaxPayloadSize,
	}
	apiHandler := admin.BesideAPI(adminConfig, admin.API{
		Handler: api.AllowOrigins(config.AllowedOrigins, takeRequestID(config.RequestIDHeaders, handler)),
		HasKeys: len(config.APIKeys) > 0 || config.APIKeyFile != "", Loopback: apiPort.isLoopback(), Refuse: handler.Refuse,
	})
	log.Info("listening", "api", apiPort.addr(), "admin", adminPort.addr(), "gossip", node.Addr(), "max_held_bytes", config.MaxHeldBytes)
	if !apiPort.isLoopback() && len(credentials.apiKeys()) == 0 {
		log.Warn("anyone who can reach the API may use it; --api-key closes it")
	}
	for _, url := range config.EngineURLs {
		if _, _, err := attached.Add(url, ""); err != nil {
			return fmt.Errorf("--worker-urls: %w", err)
		}
	}
	select {
	case err = <-apiPort.serve(apiHandler, credentials.tls()):
	case err = <-adminPort.forOperators().serve(admin.New(adminConfig), nil):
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
	member := cluster.Config{
		Name: "router", Role: cluster.RoleRouter, StartID: startID, ClusterName: config.ClusterName,
		Address: address, Port: config.GossipPort, Seeds: config.Seeds, Security: config.Security, Logger: config.Logger, Registerer: registry,
	}
	node, err := cluster.Join(member)
	// A command line from another router knows nothing of gossip, and may be one of several on this machine.
	if err != nil && len(config.EngineURLs) > 0 && member.Port == cluster.DefaultPort {
		taken := err
		member.Port = 0
		if node, err = cluster.Join(member); err == nil {
			config.Logger.Warn("cannot gossip on the default port, and took a free one; workers must name it in --join", "gossip", node.Addr(), "error", taken)
		}
	}
	return node, err
}

func newDispatcher(config Config, startID string, past *history.Recorder, registry prometheus.Registerer) *dispatch.Dispatcher {
	collector := metrics.NewCollector(config.Buckets)
	registry.MustRegister(collector)
	balancer := balance.New(balance.Policy(config.Policy), rand.New(rand.NewPCG(rand.Uint64(), rand.Uint64())))
	waiting := queue.New(queue.Limits{Requests: config.QueueSize, Bytes: config.QueueBytes, Wait: config.QueueTimeout})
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
	collector.Track(metrics.Fleet{Engines: engines, Limits: limits})
}
