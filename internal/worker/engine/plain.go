package engine

import (
	"context"
	"errors"
	"net/http"
	"slices"

	"flotilla/internal/metrics"
	"flotilla/internal/protocol"
	"flotilla/internal/protocol/jsonedit"
)

// plainCompletionBudget is OpenAI's max_tokens for a completion that names none.
const plainCompletionBudget = 16

// plain is the adapter for any OpenAI-compatible server. It relies on nothing
// but /v1/models and the routes that clients call.
type plain struct {
	client      *Client
	statedLimit int
	model       string // for a request that names none
	traits      Traits
}

// detectOther is for an engine whose owned_by names none that we know. That
// field is a mere label, so SGLang is looked for once more.
func detectOther(ctx context.Context, client *Client, models modelList, statedLimit int) (Adapter, error) {
	found, err := detectSGLang(ctx, client)
	switch {
	case found != nil:
		return found, nil
	case err != nil && models[0].OwnedBy == "sglang":
		return nil, err
	}
	p := &plain{client: client, statedLimit: statedLimit, model: models[0].ID, traits: Traits{
		Name:             "openai-compatible",
		DefaultMaxTokens: map[protocol.Dialect]int{protocol.DialectCompletion: plainCompletionBudget},
		ClampsAtLimit:    true,
	}}
	if _, err := p.catalog(models); err != nil {
		return nil, err
	}
	if p.traits.Routes, err = plainRoutes(ctx, client); err != nil {
		return nil, err
	}
	return p, nil
}

// plainRoutes posts a body that is not JSON, which can start no work. A GET
// would not do: many servers answer 404 to a wrong method.
func plainRoutes(ctx context.Context, client *Client) (paths []string, err error) {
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
			_, err := client.fetch(ctx, route.Path, []byte("{"))
			refusal, answered := errors.AsType[*StatusError](err)
			if IsUnreachable(err) || ctx.Err() != nil {
				return nil, err
			}
			if isMissing(err) || errors.Is(err, ErrKeyRefused) || answered && refusal.Status == http.StatusMethodNotAllowed {
				continue
			}
		}
		paths = append(paths, route.Path)
	}
	return paths, nil
}

func (p *plain) Traits() Traits { return p.traits }

func (p *plain) Catalog(ctx context.Context) (Catalog, error) {
	models, err := listModels(ctx, p.client)
	if err != nil {
		return Catalog{}, err
	}
	return p.catalog(models)
}

// catalog takes the stated limit, or else the lowest that the models list.
func (p *plain) catalog(models modelList) (Catalog, error) {
	if p.statedLimit > 0 {
		return models.catalog(p.statedLimit)
	}
	lowest := 0
	for _, model := range models {
		if model.MaxModelLen > 0 && (lowest == 0 || model.MaxModelLen < lowest) {
			lowest = model.MaxModelLen
		}
	}
	return models.catalog(lowest)
}

func (p *plain) Health(ctx context.Context) error {
	_, err := listModels(ctx, p.client)
	return err
}

func (p *plain) Load(context.Context) (*Load, error) { return nil, nil }

func (p *plain) CountTokens(context.Context, protocol.Dialect, *jsonedit.Object) (int, error) {
	return 0, ErrCannotCount
}

func (p *plain) RenderChat(context.Context, *jsonedit.Object) (string, error) {
	return "", ErrCannotRender
}

// Send names the model, which OpenAI's API requires, and a completion's budget,
// whose default differs between servers.
func (p *plain) Send(ctx context.Context, request Request) (*http.Response, error) {
	if request.JSON != nil && request.Route.Dialect != protocol.DialectStoredResponse {
		request.JSON = request.JSON.Clone()
		if request.JSON.Get("model").IsEmpty() {
			request.JSON.Set("model", jsonedit.String(p.model))
		}
		if request.Route.Dialect == protocol.DialectCompletion && !request.JSON.Get("max_tokens").IsSet() {
			request.JSON.Set("max_tokens", jsonedit.Int(plainCompletionBudget))
		}
	}
	return p.client.Send(ctx, request)
}

// TakeFigures reads a `metrics` object as vLLM's, which it is where a proxy hides
// a vLLM. Whatever it holds, it has to make way for the fleet's.
func (p *plain) TakeFigures(reply *jsonedit.Object, report *metrics.Report) {
	takeVLLMFigures(reply, report)
}
