package sglang

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"flotilla/internal/protocol"
	"flotilla/internal/worker/engine"
)

// Control steers SGLang, and makes it pause, sleep and wake as vLLM does.
type Control struct{}

func (s Control) Steer(ctx context.Context, c *engine.Order) error {
	return explainKey(s.translate(ctx, c))
}

func explainKey(err error) error {
	const advice = "SGLang is steered with its --admin-api-key, which a worker finds in the command that it launches, or else takes as --engine-api-key"
	switch refusal, answered := errors.AsType[*engine.StatusError](err); {
	case answered && refusal.Status == http.StatusForbidden:
		return fmt.Errorf("%w: the engine has no admin key; %s", engine.ErrUnsupported, advice)
	case errors.Is(err, engine.ErrKeyRefused):
		return fmt.Errorf("the engine refused the worker's key; %s", advice)
	}
	return err
}

func (s Control) translate(ctx context.Context, c *engine.Order) error {
	path := "/" + string(c.Action)
	switch c.Action {
	case protocol.ActionFlushCache:
		return c.Post(ctx, c.WithOptions(path), nil, engine.Flushed)
	case protocol.ActionPause:
		return s.pause(ctx, c)
	case protocol.ActionResume:
		return s.resume(ctx, c)
	case protocol.ActionSleep:
		return s.sleep(ctx, c)
	case protocol.ActionWakeUp:
		return s.wakeUp(ctx, c)
	case protocol.ActionAbort:
		return c.PostAborting(ctx, true, "/abort_request", []byte(`{"abort_all":true}`))
	case protocol.ActionWeightsFromDisk, "update_weights_from_distributed", "update_weights_from_tensor", "update_weights_from_ipc":
		return s.updateWeights(ctx, c, path)
	case "init_weights_update_group", "destroy_weights_update_group":
		return c.Post(ctx, path, c.Body)
	case "update_weight_version":
		return c.PostAborting(ctx, abortsAll(c, true), path, c.Body)
	case "begin_weight_update":
		return c.Post(ctx, path, c.Body, engine.Incomplete)
	case "end_weight_update":
		c.Note(engine.Updating)
		return c.Post(ctx, path, c.Body, engine.Complete)
	}
	return c.Unsupported("SGLang")
}

// abortsAll reports whether an update may first end the running requests. SGLang reads more than `true` as true.
func abortsAll(c *engine.Order, byDefault bool) bool {
	if asked := c.Field("abort_all_requests"); asked.IsSet() {
		return asked != "false"
	}
	return byDefault
}

func (Control) updateWeights(ctx context.Context, c *engine.Order, path string) error {
	c.Note(engine.Updating)
	if err := c.PostAborting(ctx, abortsAll(c, false), path, c.Body); err != nil {
		return err
	}
	if c.Field("flush_cache") != "false" {
		c.Note(engine.Flushed)
	}
	// SGLang takes the name of weights from disk. Its adapters must know before the next
	// request, and no probe gets as far as the models while it is paused.
	if c.Action == protocol.ActionWeightsFromDisk {
		c.ReadCatalogs(ctx)
	}
	return nil
}

func (Control) pause(ctx context.Context, c *engine.Order) error {
	mode := "abort"
	switch {
	case c.Mode() == engine.ModeWait:
		if err := c.AwaitIdle(ctx); err != nil {
			return err
		}
	case c.Mode() == engine.ModeKeep && (c.ClearsCache() || c.Action == protocol.ActionSleep):
		mode = "retract" // the requests let go of their cache, so that it can be flushed
	case c.Mode() == engine.ModeKeep:
		mode = "in_place"
	}
	return c.PostAborting(ctx, mode == "abort", "/pause_generation", fmt.Appendf(nil, `{"mode":%q}`, mode), engine.Paused)
}

func (Control) resume(ctx context.Context, c *engine.Order) error {
	return c.Post(ctx, "/continue_generation", []byte("{}"), engine.Running)
}

func (s Control) sleep(ctx context.Context, c *engine.Order) error {
	// It gives up no memory while it has running requests, and must get none afterwards.
	if err := s.pause(ctx, c); err != nil {
		return err
	}
	withoutWeights, withoutCache, release := c.HoldMemory()
	defer release()
	return moveMemory(ctx, c, "/release_memory_occupation", !withoutWeights, !withoutCache, engine.Offloaded, engine.Flushed)
}

func (s Control) wakeUp(ctx context.Context, c *engine.Order) error {
	withoutWeights, withoutCache, release := c.HoldMemory()
	defer release()
	weights, cache := withoutWeights && c.Wakes(engine.TagWeights), withoutCache && c.Wakes(engine.TagCache)
	if err := moveMemory(ctx, c, "/resume_memory_occupation", weights, cache, c.Woken()...); err != nil || c.Asleep() || !c.Paused() {
		return err
	}
	return s.resume(ctx, c)
}

// moveMemory must be given only the parts that have to move: SGLang does not survive taking back what it has.
func moveMemory(ctx context.Context, c *engine.Order, path string, weights, cache bool, effects ...engine.Effect) error {
	switch {
	case weights && cache:
		return c.Post(ctx, path, []byte("{}"), effects...)
	case weights:
		return c.Post(ctx, path, []byte(`{"tags":["weights"]}`), effects...)
	case cache:
		return c.Post(ctx, path, []byte(`{"tags":["kv_cache","cuda_graph"]}`), effects...)
	}
	return nil
}

// StandsStill can only see a pause end: /ready fails for other reasons too.
func (Control) StandsStill(ctx context.Context, c *engine.Order, believed bool) (bool, error) {
	if !believed {
		return false, nil
	}
	_, err := c.Get(ctx, "/ready")
	return err != nil, nil
}
