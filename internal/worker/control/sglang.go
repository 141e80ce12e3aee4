package control

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"

	"flotilla/internal/protocol"
	"flotilla/internal/worker/engine"
)

// sglang steers SGLang, and makes it pause, sleep and wake as vLLM does.
type sglang struct{}

func (s sglang) do(ctx context.Context, c *call) error {
	const advice = "SGLang is steered with its --admin-api-key, which a worker finds in the command that it launches, or else takes as --engine-api-key"
	err := s.translate(ctx, c)
	switch refusal, answered := errors.AsType[*engine.StatusError](err); {
	case answered && refusal.Status == http.StatusForbidden:
		return fmt.Errorf("%w: the engine has no admin key; %s", errUnsupported, advice)
	case errors.Is(err, engine.ErrKeyRefused):
		return fmt.Errorf("the engine refused the worker's key; %s", advice)
	}
	return err
}

func (s sglang) translate(ctx context.Context, c *call) error {
	path := "/" + string(c.Action)
	switch c.Action {
	case protocol.ActionFlushCache:
		return c.order(ctx, c.withOptions(path), nil, flushed)
	case protocol.ActionPause:
		return s.pause(ctx, c)
	case protocol.ActionResume:
		return s.resume(ctx, c)
	case protocol.ActionSleep:
		// It gives up no memory while it has running requests, and must get none afterwards.
		if err := s.pause(ctx, c); err != nil {
			return err
		}
		return c.order(ctx, "/release_memory_occupation", []byte("{}"), offloaded, flushed)
	case protocol.ActionWakeUp:
		return s.wakeUp(ctx, c)
	case protocol.ActionAbort:
		return c.order(ctx, "/abort_request", []byte(`{"abort_all":true}`))
	case protocol.ActionWeightsFromDisk, "update_weights_from_distributed", "update_weights_from_tensor", "update_weights_from_ipc":
		return s.updateWeights(ctx, c, path)
	case "init_weights_update_group", "destroy_weights_update_group", "begin_weight_update", "end_weight_update", "update_weight_version":
		return c.order(ctx, path, c.body)
	}
	return c.unsupported("SGLang")
}

func (sglang) updateWeights(ctx context.Context, c *call, path string) error {
	if err := c.order(ctx, path, c.body); err != nil {
		return err
	}
	if c.field("flush_cache") != "false" {
		c.change(flushed)
	}
	// SGLang takes the name of weights from disk. Its adapters must know before the next
	// request, and no probe gets as far as the models while it is paused.
	for _, prober := range c.monitor.Probers() {
		if adapter := prober.Engine().Adapter; adapter != nil && c.Action == protocol.ActionWeightsFromDisk {
			_, _ = adapter.Catalog(ctx) // if this fails, a later probe tells them
		}
	}
	return nil
}

func (sglang) pause(ctx context.Context, c *call) error {
	mode := "abort"
	switch {
	case c.mode() == modeWait:
		if err := c.awaitIdle(ctx); err != nil {
			return err
		}
	case c.mode() == modeKeep && (c.clearsCache() || c.Action == protocol.ActionSleep):
		mode = "retract" // the requests let go of their cache, so that it can be flushed
	case c.mode() == modeKeep:
		mode = "in_place"
	}
	return c.order(ctx, "/pause_generation", fmt.Appendf(nil, `{"mode":%q}`, mode), paused)
}

func (sglang) resume(ctx context.Context, c *call) error {
	return c.order(ctx, "/continue_generation", []byte("{}"), running)
}

func (s sglang) wakeUp(ctx context.Context, c *call) error {
	var parts struct {
		Tags []string `json:"tags,omitempty"` // none means all
	}
	switch {
	case !c.wakes(tagCache):
		parts.Tags = []string{tagWeights}
	case !c.wakes(tagWeights):
		parts.Tags = []string{tagCache, "cuda_graph"}
	}
	body, _ := json.Marshal(parts) // strings always encode
	if err := c.order(ctx, "/resume_memory_occupation", body, c.woken); err != nil || c.State().asleep() {
		return err
	}
	return s.resume(ctx, c)
}

// standsStill can only see a pause end: /ready fails for other reasons too.
func (sglang) standsStill(ctx context.Context, c *call, believed bool) (bool, error) {
	if !believed {
		return false, nil
	}
	_, err := c.get(ctx, "/ready")
	return err != nil, nil
}
