package ollama

import (
	"context"
	"fmt"
	"sync"
	"time"

	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/worker/engine"
)

const unloadInterval = 20 * time.Millisecond

// turns keeps one key's prompts from speeding up another's. Ollama has no cache salt, and
// only unloading a model empties its cache. So the salts take turns, and the models are
// unloaded between them. Without salts nothing ever waits.
type turns struct {
	unload func(context.Context) error
	// door is held while a request waits for the previous salt's to end, which keeps later ones behind it.
	door chan struct{}
	salt string // whose prompts the cache holds; guarded by door
	// known says that the cache holds no others, as it may from before the worker started. Guarded by door.
	known bool

	mu      sync.Mutex // guards the rest
	running int
	idle    chan struct{} // closed when running falls to 0
}

func newTurns(unload func(context.Context) error) *turns {
	t := &turns{unload: unload, door: make(chan struct{}, 1), idle: make(chan struct{})}
	close(t.idle)
	return t
}

// take returns when the request may run. leave ends its turn, and may be called again.
func (t *turns) take(ctx context.Context, request engine.Request) (leave func(), err error) {
	select {
	case t.door <- struct{}{}:
		defer func() { <-t.door }()
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	if request.ForClient && (request.CacheSalt != t.salt || request.SaltsInUse && !t.known) {
		t.mu.Lock()
		idle := t.idle
		t.mu.Unlock()
		select {
		case <-idle:
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
		if err := t.unload(ctx); err != nil {
			return nil, fmt.Errorf("empty the cache of another key's prompts: %w", err)
		}
		t.salt, t.known = request.CacheSalt, true
	}
	t.count(1)
	return sync.OnceFunc(func() { t.count(-1) }), nil
}

func (t *turns) count(change int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.running == 0 {
		t.idle = make(chan struct{})
	}
	if t.running += change; t.running == 0 {
		close(t.idle)
	}
}

// unloadAll returns when no model is loaded. It spares none, since several names can share one cache.
func (o *adapter) unloadAll(ctx context.Context) error {
	for {
		loaded, err := listTagged(ctx, o.client, "/api/ps")
		if err != nil || len(loaded) == 0 {
			return err
		}
		for _, model := range loaded {
			if _, err := o.client.Fetch(ctx, "/api/generate", fmt.Appendf(nil, `{"model":%s,"keep_alive":0}`, jsonedit.String(model.Name))); err != nil {
				return err
			}
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(unloadInterval):
		}
	}
}

// turnCall ends a turn with its call.
type turnCall struct {
	engine.Call
	leave func()
}

func (c turnCall) Close() {
	c.Call.Close()
	c.leave()
}
