package control

import (
	"context"
	"errors"
	"fmt"

	"flotilla/internal/protocol"
)

// vllm steers vLLM, whose options are ours.
type vllm struct{}

func (v vllm) do(ctx context.Context, c *call) error {
	err := v.translate(ctx, c)
	if errors.Is(err, errUnsupported) && len(c.made) > 0 {
		return fmt.Errorf("%w; vLLM has its control routes only under VLLM_SERVER_DEV_MODE=1", err)
	}
	return err
}

func (v vllm) translate(ctx context.Context, c *call) error {
	switch c.Action {
	case protocol.ActionFlushCache:
		return c.order(ctx, c.withOptions("/reset_prefix_cache"), nil, flushed)
	case protocol.ActionPause:
		if c.clearsCache() {
			return c.order(ctx, c.withOptions("/pause"), nil, paused, flushed)
		}
		return c.order(ctx, c.withOptions("/pause"), nil, paused)
	case protocol.ActionResume:
		return c.order(ctx, "/resume", nil, running)
	case protocol.ActionSleep:
		return c.order(ctx, c.withOptions("/sleep"), nil, paused, offloaded, flushed)
	case protocol.ActionWakeUp:
		err := c.order(ctx, c.withOptions("/wake_up"), nil, c.woken)
		if err == nil && !c.State().asleep() {
			// Of a sleep that was ordered at the engine's own port, only the engine knows what is left.
			if still, err := v.standsStill(ctx, c, false); err != nil || !still {
				c.change(running)
			}
		}
		return err
	case protocol.ActionAbort:
		return c.order(ctx, "/abort_requests", []byte("{}"))
	case protocol.ActionWeightsFromDisk:
		return v.reloadWeights(ctx, c)
	case "init_weight_transfer_engine", "shutdown_weight_transfer_engine", "start_weight_update", "start_draft_weight_update",
		"update_weights", "finish_weight_update", "update_weight_version", "collective_rpc":
		return c.order(ctx, c.withOptions("/"+string(c.Action)), c.body)
	}
	return c.unsupported("vLLM")
}

// reloadWeights does in several calls what SGLang does in one.
func (vllm) reloadWeights(ctx context.Context, c *call) error {
	reload := fmt.Appendf(nil, `{"method":"reload_weights","kwargs":{"weights_path":%s}}`, c.field("model_path"))
	err := c.order(ctx, "/collective_rpc", reload)
	if err == nil && c.field("flush_cache") != "false" {
		err = c.order(ctx, "/reset_prefix_cache?reset_running_requests=true", nil, flushed)
	}
	if version := c.field("weight_version"); err == nil && version.IsSet() {
		err = c.order(ctx, "/update_weight_version", fmt.Appendf(nil, `{"new_version":%s}`, version))
	}
	return err
}

// standsStill needs one question in the usual case: an engine that is only paused
// says that it sleeps too. Earlier releases do not, so an end is confirmed.
func (vllm) standsStill(ctx context.Context, c *call, believed bool) (bool, error) {
	reply, err := c.get(ctx, "/is_sleeping")
	switch sleeping := reply.Get("is_sleeping"); {
	case err != nil:
		return false, err
	case !sleeping.IsSet():
		return false, errUnsupported
	case sleeping.Bool() || !believed:
		return sleeping.Bool(), nil
	}
	reply, err = c.get(ctx, "/is_paused")
	return reply.Get("is_paused").Bool(), err
}
