package vllm

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"sync/atomic"

	"flotilla/internal/protocol"
	"flotilla/internal/worker/engine"
)

const (
	loadLoRA, unloadLoRA = "/v1/load_lora_adapter", "/v1/unload_lora_adapter"
	runtimeLoRAVariable  = "VLLM_ALLOW_RUNTIME_LORA_UPDATING"
)

// Steer adds the orders on adapters to those of Control.
func (v *adapter) Steer(ctx context.Context, c *engine.Order) error {
	if !c.IsForLoRA() {
		return v.Control.Steer(ctx, c)
	}
	return engine.LoRARoutes{
		Client: v.client,
		Load: func(ctx context.Context, order protocol.AdapterOrder) error {
			order.InPlace, order.Pinned = false, false
			v.salts.of(order.Name).Add(1)
			return explainLoRA(c.Post(ctx, loadLoRA, order.Body()))
		},
		Unload: func(ctx context.Context, order protocol.AdapterOrder) error {
			defer v.salts.of(order.Name).Add(1) // a resolver may load it next
			return explainLoRA(c.Post(ctx, unloadLoRA, order.Body()))
		},
	}.Steer(ctx, c)
}

// explainLoRA tells a missing setting from a missing adapter, though both may be a 404.
func explainLoRA(err error) error {
	refusal, answered := errors.AsType[*engine.StatusError](err)
	switch {
	case !answered:
		return err
	case refusal.Status == http.StatusNotFound && !bytes.Contains(refusal.Body, []byte(`"message"`)),
		bytes.Contains(refusal.Body, []byte("LoRA is not enabled")), bytes.Contains(refusal.Body, []byte("lora_manager")):
		return fmt.Errorf("%w: vLLM loads and unloads adapters only if it is started with --enable-lora and %s=1", engine.ErrUnsupported, runtimeLoRAVariable)
	}
	return refusal
}

// loraInfo tells the number of slots, from the engine's first step on. It is no use for more: it names only the
// adapters that have requests, and keeps a series for each set of them that there has ever been.
const loraInfo = "vllm:lora_requests_info"

// loraState is what one rank's adapter has learned of the engine's LoRA adapters.
type loraState struct {
	listed atomic.Pointer[[]string]
	slots  atomic.Int64
	asked  atomic.Int64 // how often the slots were asked for in vain, after the engine had worked
}

// readLoRAs asks for the slots only while they are unknown and the engine has adapters.
func (v *adapter) readLoRAs(ctx context.Context, hasWorked bool) engine.LoRAs {
	const mostTries = 10 // the Rust frontend has no such label
	listed := cmp.Or(v.loras.listed.Load(), new([]string))
	if len(*listed) > 0 && hasWorked && v.loras.slots.Load() == 0 && v.loras.asked.Load() < mostTries {
		page := "/metrics"
		if v.loadPage != page {
			page = "/metrics/?" + url.Values{"name[]": {loraInfo}}.Encode()
		}
		found, err := engine.ScrapeAt(ctx, v.client, page, []string{loraInfo})
		if series := found[loraInfo]; len(series) > 0 {
			slots, _ := strconv.ParseUint(series[0].Labels["max_lora"], 10, 31) // 0 is unknown
			v.loras.slots.Store(int64(slots))
		}
		if err == nil {
			v.loras.asked.Add(1)
		}
	}
	return engine.LoRAs{Slots: int(v.loras.slots.Load()), Names: *listed}
}
