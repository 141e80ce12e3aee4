package vllm

import (
	"context"
	"errors"
	"fmt"

	"flotilla/internal/protocol"
	"flotilla/internal/worker/engine"
)

// Control steers vLLM, whose options are ours.
type Control struct{}

func (v Control) Steer(ctx context.Context, c *engine.Order) error {
	err := v.translate(ctx, c)
	switch {
	case !errors.Is(err, engine.ErrUnsupported), len(c.Calls) == 0:
		return err
	case c.Action == protocol.ActionResume, c.Action == protocol.ActionPause && c.Mode() == engine.ModeWait:
		return engine.Unsteered{Name: "vLLM"}.Steer(ctx, c)
	}
	return fmt.Errorf("%w; vLLM has its control routes only under VLLM_SERVER_DEV_MODE=1", err)
}

func (v Control) translate(ctx context.Context, c *engine.Order) error {
	aborts := c.Mode() == engine.ModeAbort
	switch c.Action {
	case protocol.ActionFlushCache:
		return flush(ctx, c, c.WithOptions("/reset_prefix_cache"))
	case protocol.ActionPause:
		if c.ClearsCache() {
			return c.PostAborting(ctx, aborts, c.WithOptions("/pause"), nil, engine.Paused, engine.Flushed)
		}
		return c.PostAborting(ctx, aborts, c.WithOptions("/pause"), nil, engine.Paused)
	case protocol.ActionResume:
		return c.Post(ctx, "/resume", nil, engine.Running)
	case protocol.ActionSleep:
		if err := prepareSleep(ctx, c); err != nil {
			return err
		}
		return c.PostAborting(ctx, aborts, c.WithOptions("/sleep"), nil, engine.Paused, engine.Offloaded, engine.Flushed)
	case protocol.ActionWakeUp:
		err := c.Post(ctx, c.WithOptions("/wake_up"), nil, c.Woken()...)
		if err == nil && !c.Asleep() {
			// Of a sleep that was ordered at the engine's own port, only the engine knows what is left.
			if still, err := v.StandsStill(ctx, c, false); err != nil || !still {
				c.Note(engine.Running)
			}
		}
		return err
	case protocol.ActionAbort:
		return c.PostAborting(ctx, true, "/abort_requests", []byte("{}"))
	case protocol.ActionWeightsFromDisk:
		return v.reloadWeights(ctx, c)
	case "init_weight_transfer_engine", "shutdown_weight_transfer_engine", "update_weight_version":
		return c.Post(ctx, c.WithOptions("/"+string(c.Action)), c.Body)
	case "start_weight_update", "start_draft_weight_update":
		return c.Post(ctx, c.WithOptions("/"+string(c.Action)), c.Body, engine.Incomplete)
	case "update_weights", "collective_rpc":
		c.Note(engine.Updating)
		return c.Post(ctx, c.WithOptions("/"+string(c.Action)), c.Body)
	case "finish_weight_update":
		c.Note(engine.Updating)
		return c.Post(ctx, c.WithOptions("/"+string(c.Action)), c.Body, engine.Complete)
	}
	return c.Unsupported("vLLM")
}

// reloadWeights does in several calls what SGLang does in one.
func (Control) reloadWeights(ctx context.Context, c *engine.Order) error {
	reload := fmt.Appendf(nil, `{"method":"reload_weights","kwargs":{"weights_path":%s}}`, c.Field("model_path"))
	c.Note(engine.Updating)
	err := c.Post(ctx, "/collective_rpc", reload)
	if err == nil && c.Field("flush_cache") != "false" {
		err = flush(ctx, c, "/reset_prefix_cache?reset_running_requests=true")
	}
	if version := c.Field("weight_version"); err == nil && version.IsSet() {
		err = c.Post(ctx, "/update_weight_version", fmt.Appendf(nil, `{"new_version":%s}`, version))
	}
	return err
}

// StandsStill needs one question in the usual case: an engine that is only paused
// says that it sleeps too. Earlier releases do not, so an end is confirmed.
func (Control) StandsStill(ctx context.Context, c *engine.Order, believed bool) (bool, error) {
	reply, err := c.Get(ctx, "/is_sleeping")
	switch sleeping := reply.Get("is_sleeping"); {
	case err != nil:
		return false, err
	case !sleeping.IsSet():
		return false, engine.ErrUnsupported
	case sleeping.Bool() || !believed:
		return sleeping.Bool(), nil
	}
	reply, err = c.Get(ctx, "/is_paused")
	return reply.Get("is_paused").Bool(), err
}
