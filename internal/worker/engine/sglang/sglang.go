// Package sglang speaks to SGLang under its Python frontend.
package sglang

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"slices"
	"sync/atomic"

	"flotilla/internal/protocol"
	"flotilla/internal/worker/codec"
	"flotilla/internal/worker/engine"
)

// Kind is SGLang.
var Kind = engine.Kind{Detect: detect, Programs: programs}

type adapter struct {
	Control
	client *engine.Client
	setup  atomic.Pointer[serverSetup]
	names  atomic.Pointer[modelNames]
	// vocabulary is its size, or 0 until a request has needed it.
	vocabulary atomic.Int64
	penalty    defaultPenalty
}

// modelNames are the models as last seen. SGLang renames itself to the path of any
// weights that it loads, while the fleet keeps the name that it started with.
type modelNames struct {
	models  []protocol.Model // as the fleet knows them
	current string           // what the engine calls the first
}

// detect goes by how the server describes itself, since owned_by is a mere label.
func detect(ctx context.Context, server engine.Server) (engine.Adapter, error) {
	s := &adapter{client: server.Client}
	switch _, err := s.Catalog(ctx); {
	case err == nil:
		return s, nil
	case errors.Is(err, errNotSGLang), server.Models[0].OwnedBy != "sglang":
		return nil, nil
	default:
		return nil, err
	}
}

func (s *adapter) Traits() engine.Traits { return s.setup.Load().traits }

// Health asks /ready, because /health generates a token and takes a second.
func (s *adapter) Health(ctx context.Context) error {
	_, err := s.client.Fetch(ctx, "/ready", nil)
	if err != nil && !engine.IsMissing(err) { // Catalog shows whether a server without the route answers
		return err
	}
	if settings := s.setup.Load().settings; settings.decodes() && !settings.holdsForGood() {
		return s.checkHolds(ctx)
	}
	return nil
}

// modelInfo is the part of /model_info that we read. Unlike /server_info, that
// page follows an update of the weights.
type modelInfo struct {
	Path          string                     `json:"model_path"`
	WeightVersion string                     `json:"weight_version"`
	Generates     bool                       `json:"is_generation"`
	Hears         bool                       `json:"has_audio_understanding"`
	Type          string                     `json:"model_type"`
	Architectures []string                   `json:"architectures"`
	Preferred     map[string]json.RawMessage `json:"preferred_sampling_params"`
}

func (s *adapter) Catalog(ctx context.Context) (engine.Catalog, error) {
	model, err := engine.FetchJSON[modelInfo](ctx, s.client, "/model_info", nil)
	if engine.IsMissing(err) || err == nil && model.Path == "" {
		return engine.Catalog{}, errNotSGLang
	} else if err != nil {
		return engine.Catalog{}, err
	}
	setup, err := s.currentSetup(ctx, model)
	if err != nil {
		return engine.Catalog{}, err
	}
	models, err := engine.ListModels(ctx, s.client)
	if err != nil {
		return engine.Catalog{}, err
	}
	catalog, err := models.Catalog(setup.settings.limit())
	if err != nil {
		return engine.Catalog{}, err
	}
	catalog.Source, catalog.WeightsVersion = model.Path, model.Path
	if model.WeightVersion == "default" {
		model.WeightVersion = ""
	}
	catalog.Weights = engine.Weights{Version: model.WeightVersion, MayBePrecise: true, Replaceable: setup.settings.AdminKey != "", Blind: setup.settings.decodes()}
	if version := cmp.Or(model.WeightVersion, setup.settings.Revision); version != "" {
		catalog.WeightsVersion += "@" + version
	}
	names := &modelNames{models: catalog.Models, current: catalog.Models[0].ID}
	if names.current == model.Path && setup.settings.Name != "" {
		catalog.Models[0].ID = setup.settings.Name
		for i := range catalog.Models[1:] {
			catalog.Models[1+i].Parent = setup.settings.Name
		}
	}
	s.names.Store(names)
	return catalog, nil
}

// maxProcesses bounds the start times that are remembered.
const maxProcesses = 256

// currentSetup reads the settings again only when a new process answers, since
// /server_info is large and waits for the scheduler.
func (s *adapter) currentSetup(ctx context.Context, model modelInfo) (*serverSetup, error) {
	loads, err := s.readLoads(ctx)
	if err != nil {
		return nil, err
	}
	known := s.setup.Load()
	if known != nil && slices.Contains(known.processes, loads.ProcessStart) {
		return known, nil
	}
	setup, err := s.readSetup(ctx, model)
	if err != nil {
		return nil, err
	}
	setup.traits.AsChat = map[protocol.Dialect]codec.Translator{
		protocol.DialectMessages: s.messagesAsChat(setup), protocol.DialectResponses: s.responsesAsChat(setup, model),
	}
	setup.processes = []float64{loads.ProcessStart}
	if known != nil {
		setup.processes = append(setup.processes, known.processes[:min(len(known.processes), maxProcesses-1)]...)
	}
	s.setup.Store(setup)
	return setup, nil
}

// loadPage is the part of /v1/loads that we read.
type loadPage struct {
	ProcessStart float64    `json:"process_start_time"`
	Ranks        []rankLoad `json:"loads"`
}

type rankLoad struct {
	Rank    int `json:"dp_rank"`
	Running int `json:"num_running_reqs"`
	Waiting int `json:"num_waiting_reqs"`
	// Unreceived requests wait for the scheduler to end its step, in no queue yet.
	Unreceived   int     `json:"num_unreceived_reqs"`
	KVUsage      float64 `json:"token_usage"`
	UsedTokens   int     `json:"num_used_tokens"`
	PrefillSteps int     `json:"total_prefill_steps"`
	// DecodeMoments begins with the number of decode steps so far.
	DecodeMoments []float64 `json:"decode_moments"`
	// Taken is when the scheduler last wrote these figures.
	Taken float64 `json:"timestamp"`
}

func (r rankLoad) decodeSteps() float64 {
	if len(r.DecodeMoments) == 0 {
		return 0
	}
	return r.DecodeMoments[0]
}

// readLoads returns no ranks for a server without the route.
func (s *adapter) readLoads(ctx context.Context) (loadPage, error) {
	loads, err := engine.FetchJSON[loadPage](ctx, s.client, "/v1/loads?include=core", nil)
	if engine.IsMissing(err) {
		return loadPage{}, nil
	}
	return loads, err
}

func (s *adapter) Load(ctx context.Context) (*engine.Load, error) {
	loads, err := s.readLoads(ctx)
	if err != nil {
		return nil, err
	}
	setup, names := s.setup.Load(), s.names.Load()
	var load engine.Load
	var ranks, kvUsage float64
	for _, rank := range loads.Ranks {
		if own, chosen := s.client.Rank(); chosen && rank.Rank != own {
			continue
		}
		ranks++
		kvUsage += rank.KVUsage
		load.Running += rank.Running
		load.Waiting += rank.Waiting + rank.Unreceived
		load.Progress += float64(rank.PrefillSteps) + rank.decodeSteps()
		// A scheduler that only waits for the other engine of a pair takes no steps, and has not stalled.
		if setup != nil && setup.settings.hasRole() {
			load.Progress += rank.Taken
		}
	}
	if ranks == 0 {
		return nil, nil
	}
	load.KVUsage = new(kvUsage / ranks)
	if setup != nil && names != nil && setup.settings.EnablesLoRA {
		load.LoRAs = engine.LoRAs{Slots: cmp.Or(setup.settings.LoRASlots, setup.settings.LoRAsPerBatch), Names: engine.LoRANames(names.models)}
	}
	return &load, nil
}

func (n *modelNames) isLoRA(name string) bool {
	return slices.ContainsFunc(n.models, func(model protocol.Model) bool { return model.ID == name && model.Parent != "" })
}
