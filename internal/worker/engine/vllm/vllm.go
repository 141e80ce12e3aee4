// Package vllm speaks to vLLM, under its Python or its Rust frontend.
package vllm

import (
	"context"
	"errors"
	"net/http"
	"regexp"
	"slices"
	"strconv"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/worker/codec"
	"flotilla/internal/worker/engine"
)

// Kind is vLLM.
var Kind = engine.Kind{Detect: detect, Programs: programs}

const rustName = "vllm-rust"

type adapter struct {
	Control
	client  *engine.Client
	traits  engine.Traits
	weights weightsReader
	loras   loraState
	salts   *loadSalts
	// connector is nil unless the worker has a role, and the engine can transfer.
	connector *connector
	// ownNames are those of the model itself.
	ownNames []string

	// model is the name under which the adapter makes its own requests.
	model     string
	penalties defaultPenalties

	takesChatIDs, diesOfLabels, saltsCohereEmbed bool
	// rankLabel marks the series of the client's rank, and is empty for a client of all ranks.
	rankLabel string
	loadPage  string
}

func detect(ctx context.Context, server engine.Server) (engine.Adapter, error) {
	client, models := server.Client, server.Models
	if owner := models[0].OwnedBy; owner != "vllm" && owner != "vllm-frontend-rs" {
		return nil, nil
	}
	v := &adapter{client: client, salts: saltsOf(client), model: models[0].ID, loadPage: "/metrics", traits: engine.Traits{
		Name:              "vllm",
		DefaultMaxTokens:  map[protocol.Dialect]int{protocol.DialectCompletion: 16},
		ClampsAtLimit:     true,
		Truncates:         true,
		StreamsIDs:        map[protocol.Dialect]bool{protocol.DialectChat: true, protocol.DialectCompletion: true},
		ContinuesChatText: true,
		CountsAsItStreams: true,
		SaltMediaIDs:      SaltMediaIDs,
		AsChat:            map[protocol.Dialect]codec.Translator{},
	}}
	var loras []string // the adapter of a rank reads no catalog, and is detected anew when the models change
	for _, model := range models {
		if model.Parent == "" {
			v.ownNames = append(v.ownNames, model.ID)
		} else {
			loras = append(loras, model.ID)
		}
	}
	v.loras.listed.Store(&loras)
	if models[0].OwnedBy == "vllm-frontend-rs" {
		v.traits.Name = rustName
	}
	version, err := engine.FetchJSON[struct{ Version string }](ctx, client, "/version", nil)
	if err != nil && !engine.IsRefusal(err) {
		return nil, err
	}
	v.traits.Version = version.Version
	if v.traits.Routes, err = engine.FindRoutes(ctx, client); err != nil {
		return nil, err
	}
	if v.traits.OwnRoutes, err = engine.KeepServed(ctx, client, ownRoutes); err != nil {
		return nil, err
	}
	if err := v.dropPlaceholders(ctx); err != nil {
		return nil, err
	}
	v.traits.ControlRoutes = controlRoutes
	// Without --enable-scale-out this route exists only to refuse.
	const generate = "/inference/v1/generate"
	_, err = client.Fetch(ctx, generate, []byte("{}"))
	if refusal, ok := errors.AsType[*engine.StatusError](err); ok && refusal.Status == http.StatusForbidden {
		v.traits.Routes = slices.DeleteFunc(v.traits.Routes, func(path string) bool { return path == generate })
	}
	// A model that scores is a cross-encoder if it classifies, and otherwise compares embeddings.
	v.traits.ScoresApart = slices.Contains(v.traits.Routes, "/score") && !slices.Contains(v.traits.Routes, "/classify")
	// The setting that lets LoRA resolvers work also adds this route, to which a GET does nothing.
	_, err = client.Fetch(ctx, "/v1/load_lora_adapter", nil)
	if refusal, ok := errors.AsType[*engine.StatusError](err); ok {
		v.traits.FindsAdapters = refusal.Status == http.StatusMethodNotAllowed
	}
	// With several API servers a gauge may be absent until its rank has worked, but no counter is.
	found, err := engine.Scrape(ctx, client, runningGauge, promptCounter, cacheConfig, draftCounter, expiredCounter, fetchGauge)
	if engine.IsUnreachable(err) { // an engine can serve without its metrics
		return nil, err
	}
	if len(found[draftCounter]) > 0 {
		v.guardSpeculation()
	}
	if err := v.learnRanks(found); err != nil {
		return nil, err
	}
	v.learnLoadPage(ctx, found)
	if err := v.learnCohereSalt(ctx); err != nil {
		return nil, err
	}
	if err := v.learnResponses(ctx); err != nil {
		return nil, err
	}
	v.traits.AsChat[protocol.DialectMessages] = v.messagesAsChat()
	v.learnPenalties(ctx)
	if err := v.learnChatBudget(ctx, models[0]); err != nil {
		return nil, err
	}
	v.learnCarriers(ctx)
	if err := v.learnTransfer(ctx, found, models[0]); err != nil {
		return nil, err
	}
	return v, nil
}

var budgetInRefusal = regexp.MustCompile(`max_tokens=(\d+)`)

// learnChatBudget finds the max_tokens of a chat request that names none. A
// model's generation config can set it, and no route shows it. But a min_tokens
// that cannot fit is refused with the figure, at no cost to the engine.
func (v *adapter) learnChatBudget(ctx context.Context, model engine.ListedModel) error {
	probe := jsonedit.NewObject()
	probe.Set("model", jsonedit.String(model.ID))
	probe.Set("messages", `[{"role":"user","content":"hi"}]`)
	probe.Set("min_tokens", jsonedit.Int(model.MaxModelLen))
	promptTokens, err := v.CountTokens(ctx, protocol.DialectChat, probe)
	if engine.IsRefusal(err) {
		return nil // the model has no chat template
	} else if err != nil {
		return err
	}
	_, err = v.client.Fetch(ctx, "/v1/chat/completions", probe.Bytes())
	refusal, answered := errors.AsType[*engine.StatusError](err)
	if !answered {
		return err
	}
	if match := budgetInRefusal.FindSubmatch(refusal.Body); match != nil {
		if budget, _ := strconv.Atoi(string(match[1])); budget > 0 && budget < model.MaxModelLen-promptTokens {
			for _, dialect := range []protocol.Dialect{protocol.DialectChat, protocol.DialectResponses, protocol.DialectVLLMGenerate} {
				v.traits.DefaultMaxTokens[dialect] = budget
			}
		}
	}
	return v.learnChatIDs(ctx, probe, refusal)
}

func (v *adapter) Traits() engine.Traits { return v.traits }

func (v *adapter) Catalog(ctx context.Context) (engine.Catalog, error) {
	models, err := engine.ListModels(ctx, v.client)
	if err != nil {
		return engine.Catalog{}, err
	}
	catalog, err := models.Catalog(models[0].MaxModelLen)
	v.loras.listed.Store(new(engine.LoRANames(catalog.Models)))
	if catalog.Weights = v.weights.read(ctx, v.client); catalog.Weights.Version != "" {
		catalog.WeightsVersion += "@" + catalog.Weights.Version
	}
	return catalog, err
}

func (v *adapter) Health(ctx context.Context) error {
	_, err := v.client.Fetch(ctx, "/health", nil)
	return err
}

func (v *adapter) Send(ctx context.Context, request engine.Request) (engine.Call, error) {
	if err := v.checkLabels(request); err != nil {
		return nil, err
	}
	request.CacheSalt = v.saltForLoad(request)
	switch {
	case v.connector == nil || !readsCacheOnce(request):
		if request.Partner != nil {
			request.Partner.Settle(protocol.Settlement{Outcome: protocol.TransferUnused})
		}
		return send(ctx, v.client, request, v.saltsCohereEmbed)
	case request.Partner != nil:
		return v.sendSplit(ctx, request)
	}
	return v.sendGuarded(ctx, request)
}
