package vllm

import (
	"bytes"
	"context"
	"errors"
	"slices"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/worker/engine"
)

// Cohere's are the only JSON routes that run the model and ignore cache_salt. That for
// embeddings does so in 0.32, and not in 0.36.
const cohereChat, cohereEmbed = "/cohere/v2/chat", "/v2/embed"

// withSalt returns the request with its salt where vLLM reads it.
func withSalt(request engine.Request, saltsCohereEmbed bool) (engine.Request, error) {
	if request.CacheSalt == "" || request.JSON == nil || !request.Route.RunsModel() {
		return request, nil
	}
	if request.OtherSalts && request.Route.Path == cohereChat {
		return request, engine.NoSalt("vLLM", cohereChat, "Use /v1/chat/completions")
	}
	if request.OtherSalts && request.Route.Path == cohereEmbed && !saltsCohereEmbed {
		return request, engine.NoSalt("this release of vLLM", cohereEmbed, "Use /v1/embeddings")
	}
	request.JSON = request.JSON.Clone()
	request.JSON.Set("cache_salt", jsonedit.String(request.CacheSalt))
	return request, nil
}

// learnCohereSalt sends a bad salt, which a release that reads it refuses by name. The request can start no work.
func (v *adapter) learnCohereSalt(ctx context.Context) error {
	if !slices.ContainsFunc(v.traits.OwnRoutes, func(route protocol.Route) bool { return route.Path == cohereEmbed }) {
		return nil
	}
	_, err := v.client.Fetch(ctx, cohereEmbed, []byte(`{"cache_salt":"/"}`))
	refusal, answered := errors.AsType[*engine.StatusError](err)
	if !answered {
		return err
	}
	v.saltsCohereEmbed = bytes.Contains(refusal.Body, []byte("Parameter 'cache_salt'"))
	return nil
}
