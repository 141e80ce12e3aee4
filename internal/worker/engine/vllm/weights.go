package vllm

import (
	"context"
	"sync/atomic"
	"time"

	"flotilla/internal/worker/engine"
)

// versionWait is short because the engine core answers only between its steps, and the
// catalog must not make a busy engine look unhealthy.
const versionWait = time.Second

// weightsReader follows /weight_info, which like all routes that change weights exists only in development mode.
type weightsReader struct {
	last  atomic.Pointer[engine.Weights]
	final atomic.Bool // the route is missing
}

// read returns the last answer if there is none now.
func (r *weightsReader) read(ctx context.Context, client *engine.Client) engine.Weights {
	final := r.final.Load()
	weights := engine.Weights{MayBePrecise: true, Replaceable: true}
	if last := r.last.Load(); last != nil {
		weights = *last
	}
	if final {
		return weights
	}
	ctx, cancel := context.WithTimeout(ctx, versionWait)
	defer cancel()
	info, err := engine.FetchJSON[struct {
		Version string `json:"weight_version"`
	}](ctx, client, "/weight_info", nil)
	switch {
	case engine.IsRefusal(err):
		// Earlier releases have the mode without the route.
		_, err = client.Fetch(ctx, "/is_sleeping", nil)
		weights.Replaceable = !engine.IsRefusal(err)
		defer r.final.Store(true)
	case err != nil:
		return weights
	case info.Version == "default":
		weights.Version = ""
	default:
		weights.Version = info.Version
	}
	r.last.Store(&weights)
	return weights
}
