package probe

import (
	"context"
	"io"
	"testing"

	"flotilla/internal/worker/engine"
)

type healthAdapter struct {
	engine.Adapter
	health func(context.Context) error
}

func (a healthAdapter) Health(ctx context.Context) error { return a.health(ctx) }

func TestWhichEngineIsDownNow(t *testing.T) {
	fails := func(err error) func(context.Context) error { return func(context.Context) error { return err } }
	for name, c := range map[string]struct {
		health         func(context.Context) error
		produces, down bool
	}{
		"healthy":                  {health: fails(nil)},
		"hanging up":               {health: fails(io.EOF), produces: true, down: true},
		"unhealthy":                {health: fails(&engine.StatusError{Status: 503}), down: true},
		"unhealthy, but producing": {health: fails(&engine.StatusError{Status: 503}), produces: true},
		"slow":                     {health: func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() }},
	} {
		withProber(t, func(t *testing.T, p *Prober) {
			p.current.Store(&Engine{Adapter: healthAdapter{health: c.health}})
			if c.produces {
				p.Progress()
			}
			if down := p.DownNow(t.Context()); down != c.down {
				t.Errorf("an engine that is %s: down is %v", name, down)
			}
		})
	}
}
