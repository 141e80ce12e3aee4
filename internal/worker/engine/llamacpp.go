package engine

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"path"
	"slices"
	"sync/atomic"
	"time"

	"flotilla/internal/protocol"
)

// llamaCpp is the adapter for llama.cpp's server with one model.
//
// LoRA adapters are not listed as models, because the server never reads a
// request's `model`. Its own `lora` field passes through.
type llamaCpp struct {
	client *Client
	traits Traits // without DefaultMaxTokens
	slots  int
	gauge  *llamaGauge
	// defaults is nil until the server has told its --n-predict.
	defaults atomic.Pointer[map[protocol.Dialect]int]
}

// llamaProps is the server's /props, which never waits for a batch.
type llamaProps struct {
	Settings struct {
		Context int `json:"n_ctx"`
	} `json:"default_generation_settings"`
	Slots      int    `json:"total_slots"`
	ModelPath  string `json:"model_path"`
	Build      string `json:"build_info"`
	HasMetrics bool   `json:"endpoint_metrics"`
	HasSlots   bool   `json:"endpoint_slots"`
}

func detectLlamaCpp(ctx context.Context, client *Client) (Adapter, error) {
	props, err := fetchJSON[llamaProps](ctx, client, "/props", nil)
	if err != nil {
		return nil, err
	}
	if props.Settings.Context <= 0 {
		return nil, errors.New("llama.cpp has no model of its own; start one server for each model, with --model")
	}
	// ClampsAtLimit stays false: under --context-shift the server generates past
	// its limit, and no route tells whether that is on.
	l := &llamaCpp{client: client, slots: props.Slots, traits: Traits{
		Name: "llamacpp", Version: props.Build, Slots: props.Slots, NegativeBudgetIsEndless: true, ContinuesChatText: true,
		BudgetAliases: llamaBudgetFields[protocol.DialectCompletion].own,
	}}
	l.gauge = &llamaGauge{read: func(ctx context.Context) (*Load, error) { return l.readLoad(ctx, props) }}
	if l.traits.Routes, err = l.findRoutes(ctx); err != nil {
		return nil, err
	}
	l.learnDefaults(ctx)
	return l, nil
}

// findRoutes posts an empty object to each route, which runs nothing. A GET would
// be a 404 either way, and a route that is switched off answers 501.
func (l *llamaCpp) findRoutes(ctx context.Context) (paths []string, err error) {
	for _, route := range protocol.Routes() {
		if route.Dialect == protocol.DialectStoredResponse {
			continue // the server stores none
		}
		_, err := l.client.fetch(ctx, route.Path, []byte("{}"))
		refusal, answered := errors.AsType[*StatusError](err)
		switch {
		case err != nil && !answered:
			return nil, err
		case !answered, refusal.Status != http.StatusNotFound && refusal.Status != http.StatusNotImplemented:
			paths = append(paths, route.Path)
		}
	}
	return paths, nil
}

// llamaMessagesBudget is the max_tokens that /v1/messages assumes, whatever --n-predict says.
const llamaMessagesBudget = 4096

// learnDefaults finds --n-predict, for which /props always says -1. A prompt of no
// tokens is answered with its settings and computes nothing, but it needs a free
// slot. A server that has none is asked again by readLoad.
func (l *llamaCpp) learnDefaults(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	settings, err := fetchJSON[struct {
		Budget int `json:"generation_settings/n_predict"`
	}](ctx, l.client, "/completion", []byte(`{"prompt":[[]],"response_fields":["generation_settings/n_predict"]}`))
	if _, answered := errors.AsType[*StatusError](err); err != nil && !answered {
		return
	}
	defaults := map[protocol.Dialect]int{protocol.DialectMessages: llamaMessagesBudget}
	if settings.Budget > 0 {
		for _, dialect := range []protocol.Dialect{protocol.DialectChat, protocol.DialectCompletion, protocol.DialectResponses} {
			defaults[dialect] = settings.Budget
		}
	}
	l.defaults.Store(&defaults)
}

func (l *llamaCpp) Traits() Traits {
	traits := l.traits
	if defaults := l.defaults.Load(); defaults != nil {
		traits.DefaultMaxTokens = *defaults
	}
	return traits
}

// Catalog gives the context of one slot as the limit.
//
// With a unified cache, the default without --parallel, that is the whole cache,
// which the slots share. A request of that length is served if it runs alone, but
// requests that outgrow the cache together fail with a 500. No route tells whether
// the cache is unified, so dividing by the slots would shrink servers that do keep
// their promise. --parallel N makes the limit hold under any load.
func (l *llamaCpp) Catalog(ctx context.Context) (Catalog, error) {
	list, err := fetchJSON[struct {
		Data []struct {
			ID      string
			Aliases []string
		}
	}](ctx, l.client, "/v1/models", nil)
	if err != nil {
		return Catalog{}, err
	}
	if len(list.Data) == 0 {
		return Catalog{}, errors.New("/v1/models lists no model")
	}
	props, err := fetchJSON[llamaProps](ctx, l.client, "/props", nil)
	if err != nil {
		return Catalog{}, err
	}
	model := list.Data[0]
	// The file's folder differs between machines that serve the same weights.
	file := path.Base(cmp.Or(props.ModelPath, model.ID))
	var models modelList
	for _, name := range slices.Concat([]string{model.ID}, slices.DeleteFunc(model.Aliases, func(alias string) bool { return alias == model.ID })) {
		models = append(models, listedModel{ID: name, OwnedBy: "llamacpp", Root: file})
	}
	return models.catalog(props.Settings.Context)
}

func (l *llamaCpp) Health(ctx context.Context) error {
	_, err := l.client.fetch(ctx, "/health", nil)
	return err
}
