package router

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"strconv"
	"time"
)

// port is one of the router's HTTP listeners.
type port struct {
	listener net.Listener
	server   *http.Server
	log      *slog.Logger
}

// listen binds the port. flags names what to change if that fails.
func listen(host string, number int, flags string, log *slog.Logger) (*port, error) {
	listener, err := net.Listen("tcp", net.JoinHostPort(host, strconv.Itoa(number)))
	if err != nil {
		return nil, fmt.Errorf("%w; choose another %s", err, flags)
	}
	// A request has no total time limit, because an answer can take any time.
	return &port{listener: listener, log: log, server: &http.Server{
		ReadHeaderTimeout: 30 * time.Second,
		// Longer than a load balancer keeps an idle connection, so that it closes first.
		IdleTimeout: 11 * time.Minute,
		ErrorLog:    slog.NewLogLogger(log.Handler(), slog.LevelWarn),
	}}, nil
}

func (p *port) addr() string { return p.listener.Addr().String() }

// serve starts serving. The channel gets the error that ends it.
func (p *port) serve(handler http.Handler) <-chan error {
	p.server.Handler = handler
	ended := make(chan error, 1)
	go func() { ended <- p.server.Serve(p.listener) }()
	return ended
}

// drain stops accepting once finish has returned, so that until then probes and
// late requests get an answer.
func (p *port) drain(timeout time.Duration, finish func(context.Context)) {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	p.server.SetKeepAlivesEnabled(false)
	finish(ctx)
	if p.server.Shutdown(ctx) != nil {
		p.log.Warn("requests are still running at the end of --drain-timeout; cutting them off")
	}
}

func (p *port) close() {
	_ = p.server.Close()
	_ = p.listener.Close() // in case it was never served
}
