// Package plain speaks to any OpenAI-compatible server.
package plain

import (
	"context"
	"errors"
	"net/http"
	"slices"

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
	client      *engine.Client
	statedLimit int
	model       string // for a request that names none
	traits      engine.Traits
}

// Kind is any server at all, and so comes last among the kinds.
var Kind = engine.Kind{Detect: detect}

func detect(ctx context.Context, server engine.Server) (_ engine.Adapter, err error) {
	client, models := server.Client, server.Models
	p := &adapter{Unsteered: engine.Unsteered{Name: "this engine"}, client: client, statedLimit: server.StatedLimit, model: models[0].ID, traits: engine.Traits{
		Name:             "openai-compatible",
		DefaultMaxTokens: map[protocol.Dialect]int{protocol.DialectCompletion: completionBudget},
		ClampsAtLimit:    true,
	}}
	if _, err := p.catalog(models); err != nil {
		return nil, err
	}
	if p.traits.Routes, err = findRoutes(ctx, client); err != nil {
		return nil, err
	}
	return p, nil
}

// findRoutes posts a body that is not JSON, which can start no work. A GET
// would not do: many servers answer 404 to a wrong method.
func findRoutes(ctx context.Context, client *engine.Client) (paths []string, err error) {
	for _, route := range protocol.Routes() {
		switch route.Dialect {
		case protocol.DialectChat, protocol.DialectCompletion:
		case protocol.DialectSGLangGenerate:
			continue // other engines have a /generate too, with other fields
		case protocol.DialectStoredResponse:
			if !slices.Contains(paths, "/v1/responses") {
				continue
			}
		default:
			_, err := client.Fetch(ctx, route.Path, []byte("{"))
			refusal, answered := errors.AsType[*engine.StatusError](err)
			if engine.IsUnreachable(err) || ctx.Err() != nil {
				return nil, err
			}
			if engine.IsMissing(err) || errors.Is(err, engine.ErrKeyRefused) || answered && refusal.Status == http.StatusMethodNotAllowed {
				continue
			}
		}
		paths = append(paths, route.Path)
	}
	return paths, nil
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
	if p.statedLimit > 0 {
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

func (p *adapter) Health(ctx context.Context) error {
	_, err := engine.ListModels(ctx, p.client)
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
	return vllm.Send(ctx, p.client, request)
}
