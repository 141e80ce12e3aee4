package llamacpp

import (
	"context"
	"sync"
	"time"

	"flotilla/internal/protocol"
	"flotilla/internal/worker/engine"
)

const (
	// loadRest is the pause between readings. The server notices that a
	// non-streamed client has left only after a second without any result, and a
	// reading is a result: reading more often keeps such a request generating.
	loadRest = 2 * time.Second
	// loadWait is how long Load waits before it falls back on the last reading.
	loadWait    = 200 * time.Millisecond
	loadTimeout = time.Minute
)

func (l *adapter) Load(ctx context.Context) (*engine.Load, error) {
	load, err := l.gauge.load(ctx)
	if load != nil {
		load.Waiting += l.slots.waiting()
	}
	return load, err
}

// gauge reads the load in the background, because /metrics and /slots wait for
// the running batch, which may take many seconds. At most one reading is under
// way, and it ends by itself.
//
// A reading also wakes the server and restarts its --sleep-idle-seconds, which no route
// tells of. So a server that was seen idle is left alone until it is sent a request.
type gauge struct {
	read func(context.Context) (*engine.Load, error)

	mu      sync.Mutex // guards the rest
	reading bool
	active  int  // our requests
	stirred bool // one has ended since the last reading began
	due     time.Time
	last    *engine.Load
	err     error
}

func (g *gauge) load(ctx context.Context) (*engine.Load, error) {
	if done := g.startReading(context.WithoutCancel(ctx)); done != nil {
		select {
		case <-done:
		case <-ctx.Done():
		case <-time.After(loadWait):
		}
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.last == nil {
		return nil, g.err
	}
	return new(*g.last), nil
}

// startReading returns nil if no reading is due.
func (g *gauge) startReading(ctx context.Context) <-chan struct{} {
	g.mu.Lock()
	defer g.mu.Unlock()
	idle := g.last != nil && g.last.Running+g.last.Waiting+g.active == 0 && !g.stirred
	if g.reading || idle || time.Now().Before(g.due) {
		return nil
	}
	g.reading, g.stirred = true, false
	done := make(chan struct{})
	go func() {
		defer close(done)
		ctx, cancel := context.WithTimeout(ctx, loadTimeout)
		defer cancel()
		load, err := g.read(ctx)
		g.mu.Lock()
		defer g.mu.Unlock()
		g.reading, g.due, g.last, g.err = false, time.Now().Add(loadRest), load, err
	}()
	return done
}

// state returns a copy of the last reading, or nil, and the number of our open requests.
func (g *gauge) state() (last *engine.Load, active int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.last != nil {
		last = new(*g.last)
	}
	return last, g.active
}

func (g *gauge) requestBegan() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.active++
}

// requestEnded takes one request off the last reading, where it would otherwise
// pass for someone else's until the next.
func (g *gauge) requestEnded() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.active, g.stirred = g.active-1, true
	switch {
	case g.last == nil:
	case g.last.Waiting > 0:
		g.last.Waiting--
	case g.last.Running > 0:
		g.last.Running--
	}
}

func (l *adapter) readLoad(ctx context.Context, props properties) (load *engine.Load, err error) {
	switch {
	case props.HasMetrics:
		load, err = l.readMetrics(ctx)
	case props.HasSlots:
		load, err = l.readSlots(ctx)
	}
	if before, ours := l.gauge.state(); load != nil && queueIsStuck(load, before, ours) {
		l.restartQueue(ctx)
	}
	if l.told.Load() == nil && (load == nil || load.Running < l.traits.Slots) {
		l.learnSettings(ctx)
	}
	return load, err
}

func (l *adapter) readMetrics(ctx context.Context) (*engine.Load, error) {
	// The token counters rest until a request ends, but every batch is counted at once.
	const running, waiting, batches = "llamacpp:requests_processing", "llamacpp:requests_deferred", "llamacpp:n_decode_total"
	found, err := engine.Scrape(ctx, l.client, running, waiting, batches)
	if len(found[running]) == 0 {
		return nil, err
	}
	return &engine.Load{
		EngineLoad: protocol.EngineLoad{Running: int(found.Sum(running)), Waiting: int(found.Sum(waiting))},
		Progress:   found.Sum(batches),
	}, nil
}

// slotState is an entry of /slots. Its task is the one that it runs, or ran last.
type slotState struct {
	Busy   bool `json:"is_processing"`
	Task   int  `json:"id_task"`
	Params struct {
		Mark int `json:"n_keep"` // markField
	} `json:"params"`
	Next []struct {
		Decoded int `json:"n_decoded"`
	} `json:"next_token"`
}

func (l *adapter) slotStates(ctx context.Context) ([]slotState, error) {
	return engine.FetchJSON[[]slotState](ctx, l.client, "/slots", nil)
}

// readSlots serves where --metrics is off. It cannot see the queue.
func (l *adapter) readSlots(ctx context.Context) (*engine.Load, error) {
	slots, err := l.slotStates(ctx)
	if err != nil {
		return nil, err
	}
	var load engine.Load
	for _, slot := range slots {
		if slot.Busy {
			load.Running++
		}
		load.Progress += float64(slot.Task)
		for _, next := range slot.Next {
			load.Progress += float64(next.Decoded)
		}
	}
	return &load, nil
}
