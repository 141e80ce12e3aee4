package control

import (
	"context"
	"errors"
	"time"

	"flotilla/internal/protocol"
	"flotilla/internal/worker/engine"
	"flotilla/internal/worker/probe"
)

const (
	askInterval = time.Second
	askTimeout  = 10 * time.Second
)

// followEngine keeps the state true when the engine is paused or resumed at its own
// port, when it restarts, and when the worker starts beside one that is paused.
func (c *Controller) followEngine(ctx context.Context) {
	var mute life // in which the engine has turned out not to tell
	ticker := time.NewTicker(askInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		c.mu.Lock()
		seen := c.currentEngine()
		life, begun, steered := c.life, c.begun, c.active > 0
		c.mu.Unlock()
		if seen.State != protocol.StateReady || steered || life == mute {
			continue
		}
		believed := c.State().Pause() != ""
		asking, cancel := context.WithTimeout(ctx, askTimeout)
		still, err := seen.Adapter.StandsStill(asking, &c.newCall(protocol.Control{}, nil).order, believed)
		cancel()
		if errors.Is(err, engine.ErrUnsupported) {
			mute = life
		} else if err == nil && still != believed {
			c.correct(still, begun)
		}
	}
}

// StandsStill asks the engine now whether it has been paused at its own port.
func (c *Controller) StandsStill(ctx context.Context, adapter engine.Adapter) bool {
	still, err := adapter.StandsStill(ctx, &c.newCall(protocol.Control{}, nil).order, false)
	return err == nil && still
}

// correct takes the engine's word, unless a call has begun since it was asked.
func (c *Controller) correct(still bool, begun int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case begun != c.begun:
	case still:
		c.log.Info("the engine has been paused by someone else")
		c.publish(func(s *State) { s.paused, s.Flushes = true, s.Flushes+1 }) // as a pause does by default
	default:
		c.log.Info("the engine has been resumed by someone else")
		c.publish(running)
	}
}

// currentEngine forgets a pause that was meant for an earlier life. It runs under c.mu.
func (c *Controller) currentEngine() *probe.Engine {
	prober := c.monitor.Probers()[0]
	seen := prober.Engine()
	if now := (life{prober, seen.Starts}); now != c.life {
		c.life = now
		c.publish(running)
	}
	return seen
}
