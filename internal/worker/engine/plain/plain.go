// Package plain speaks to any OpenAI-compatible server.
package plain

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/worker/engine"
	"flotilla/internal/worker/engine/vllm"
)

// completionBudget is OpenAI's max_tokens for a completion that names none.
const completionBudget = 16

// adapter relies on nothing but /v1/models and the routes that clients call.
type adapter struct {
	engine.Unsteered
	engine.NoHiddenDefaults
	client      *engine.Client
	statedLimit int
	model       string               // for a request that names none
	readsSalt   atomic.Pointer[bool] // nil until a request has needed to know
	hasHealth   bool
	traits      engine.Traits
}

// Kind is any server at all, and so comes last among the kinds.
var Kind = engine.Kind{Detect: detect}

func detect(ctx context.Context, server engine.Server) (engine.Adapter, error) {
	client, models := server.Client, server.Models
	p := &adapter{Unsteered: engine.Unsteered{Name: "this engine"}, client: client, statedLimit: server.StatedLimit, traits: engine.Traits{
		Name:             "openai-compatible",
		DefaultMaxTokens: map[protocol.Dialect]int{protocol.DialectCompletion: completionBudget},
		ClampsAtLimit:    true,
		CutsLongInputs:   true,
		SaltMediaIDs:     vllm.SaltMediaIDs,
		ResumeGaps:       []protocol.ResumeGap{{Streams: "sampled chats, or any stream of Messages or Responses"}},
	}}
	catalog, err := p.catalog(models)
	if err != nil {
		return nil, err
	}
	p.model = catalog.Models[0].ID
	if p.traits.Routes, err = findRoutes(ctx, client); err != nil {
		return nil, err
	}
	_, err = client.Fetch(ctx, "/health", nil)
	failure, answered := errors.AsType[*engine.StatusError](err)
	p.hasHealth = err == nil || answered && failure.Status/100 == 5 && !engine.IsMissing(err)
	return p, nil
}

func (p *adapter) Traits() engine.Traits { return p.traits }

func (p *adapter) Catalog(ctx context.Context) (engine.Catalog, error) {
	models, err := engine.ListModels(ctx, p.client)
	if err != nil {
		return engine.Catalog{}, err
	}
	return p.catalog(models)
}

// catalog takes the stated limit, or else the lowest that the models list.
func (p *adapter) catalog(models engine.ModelList) (engine.Catalog, error) {
	models = slices.DeleteFunc(models, func(model engine.ListedModel) bool { return !p.client.IsFor(model.ID) })
	describes := func(model engine.ListedModel) bool { return model.OwnedBy != "" || model.MaxModelLen > 0 }
	switch chosen := p.client.Models(); {
	case len(models) == 0:
		return engine.Catalog{}, fmt.Errorf("/v1/models lists none of %q; correct --model", chosen)
	case len(models) > 1 && len(chosen) == 0 && !slices.ContainsFunc(models, describes):
		// So does MLX, for every repository on its disk, and it would swap its model for any that a client names.
		return engine.Catalog{}, errors.New("the engine lists several models and does not say which it has loaded; name that with --model")
	case p.statedLimit > 0:
		return models.Catalog(p.statedLimit)
	}
	lowest := 0
	for _, model := range models {
		if model.MaxModelLen > 0 && (lowest == 0 || model.MaxModelLen < lowest) {
			lowest = model.MaxModelLen
		}
	}
	return models.Catalog(lowest)
}

// Health prefers /health, since the model list of trtllm-serve outlives its executor.
func (p *adapter) Health(ctx context.Context) (err error) {
	if p.hasHealth {
		_, err = p.client.Fetch(ctx, "/health", nil)
	} else {
		_, err = engine.ListModels(ctx, p.client)
	}
	return err
}

func (p *adapter) Load(context.Context) (*engine.Load, error) { return nil, nil }

func (p *adapter) CountTokens(context.Context, protocol.Dialect, *jsonedit.Object) (int, error) {
	return 0, engine.ErrCannotCount
}

func (p *adapter) RenderChat(context.Context, *jsonedit.Object) (string, error) {
	return "", engine.ErrCannotRender
}

// Send names the model, which OpenAI's API requires, and a completion's budget,
// whose default differs between servers.
func (p *adapter) Send(ctx context.Context, request engine.Request) (engine.Call, error) {
	if request.JSON != nil && request.Route.Dialect != protocol.DialectStoredResponse {
		request.JSON = request.JSON.Clone()
		if request.JSON.Get("model").IsEmpty() {
			request.JSON.Set("model", jsonedit.String(p.model))
		}
		if request.Route.Dialect == protocol.DialectCompletion && !request.JSON.Get("max_tokens").IsSet() {
			request.JSON.Set("max_tokens", jsonedit.Int(completionBudget))
		}
	}
	if err := p.settleSalt(ctx, &request); err != nil {
		return nil, err
	}
	answer, err := vllm.Send(ctx, p.client, request)
	if err != nil {
		return nil, restateRefusal(err)
	}
	return call{answer}, nil
}
