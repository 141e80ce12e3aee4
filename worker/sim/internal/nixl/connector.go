// Package nixl imitates vLLM's NixlConnector, by which one engine reads a prompt's cache blocks from
// another. No blocks travel: the engines tell each other over HTTP what they hold, and wait as long as sending would take.
package nixl

import (
	"context"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"flotilla/worker/sim/internal/engine"
)

// Config describes the connector of one rank.
type Config struct {
	EngineID string
	// Model stands for all that vLLM's handshake compares.
	Model     string
	Lease     time.Duration
	Recompute bool // a prompt whose transfer fails, and does not fail the request

	BlockBytes float64
	Bandwidth  float64 // bytes a second in each direction; 0 is no limit
	Latency    time.Duration

	Dial   func(ctx context.Context, network, address string) (net.Conn, error)
	Faults Faults
	// Observe is told of each transfer that has arrived.
	Observe func(bytes float64, took time.Duration)
}

// Faults is what a test does to transfers.
type Faults interface {
	// AwaitRead returns when a read may go on, or with the error that ends it.
	AwaitRead(ctx context.Context) error
	DropsRenewals() bool
}

// Source is where the blocks of a ticket are, in the ticket's own words.
type Source struct {
	EngineID  string `json:"remote_engine_id"`
	RequestID string `json:"remote_request_id"`
	Host      string `json:"remote_host"`
	Port      int    `json:"remote_port"`
}

// Connector sends and receives for one rank.
type Connector struct {
	config  Config
	rank    *engine.Engine
	in, out link
	server  *http.Server
	client  *http.Client
	sending atomic.Int64

	ctx   context.Context // ends with the connector
	stop  context.CancelFunc
	mu    sync.Mutex // orders the start of a task and the end of ctx
	tasks sync.WaitGroup
}

// New serves a rank's side channel on listener until Close.
func New(config Config, rank *engine.Engine, listener net.Listener) *Connector {
	c := &Connector{
		config: config, rank: rank, in: link{rate: config.Bandwidth}, out: link{rate: config.Bandwidth},
		client: &http.Client{Transport: &http.Transport{DialContext: config.Dial, MaxIdleConnsPerHost: 16}},
	}
	c.ctx, c.stop = context.WithCancel(context.Background())
	c.server = &http.Server{Handler: http.HandlerFunc(c.serve), ReadHeaderTimeout: time.Minute}
	c.spawn(func() { _ = c.server.Serve(listener) }) // it ends only by Close
	return c
}

// Close drops all transfers, as the death of the process would.
func (c *Connector) Close() {
	c.mu.Lock()
	c.stop()
	c.mu.Unlock()
	_ = c.server.Close()
	c.tasks.Wait()
	c.client.CloseIdleConnections()
}

// Sending returns how many reads by other engines are under way.
func (c *Connector) Sending() int { return int(c.sending.Load()) }

func (c *Connector) spawn(task func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ctx.Err() == nil {
		c.tasks.Go(task)
	}
}
