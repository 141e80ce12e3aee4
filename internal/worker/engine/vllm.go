package engine

import (
	"context"
	"errors"
	"net/http"
	"regexp"
	"slices"
	"strconv"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/jsonedit"
)

// vllm is the adapter for vLLM under its Python or its Rust frontend.
type vllm struct {
	client *Client
	traits Traits
}

func detectVLLM(ctx context.Context, client *Client, models modelList) (Adapter, error) {
	v := &vllm{client: client, traits: Traits{
		Name:              "vllm",
		DefaultMaxTokens:  map[protocol.Dialect]int{protocol.DialectCompletion: 16},
		ClampsAtLimit:     true,
		Truncates:         true,
		StreamsIDs:        map[protocol.Dialect]bool{protocol.DialectChat: true, protocol.DialectCompletion: true},
		ContinuesFromIDs:  map[protocol.Dialect]bool{protocol.DialectChat: true, protocol.DialectCompletion: true},
		ContinuesChatText: true,
	}}
	if models[0].OwnedBy == "vllm-frontend-rs" {
		// It ignores the ids of a chat, and would start the answer again.
		delete(v.traits.ContinuesFromIDs, protocol.DialectChat)
		v.traits.Name = "vllm-rust"
	}
	version, err := fetchJSON[struct{ Version string }](ctx, client, "/version", nil)
	if err != nil && !IsRefusal(err) {
		return nil, err
	}
	v.traits.Version = version.Version
	if v.traits.Routes, err = findRoutes(ctx, client); err != nil {
		return nil, err
	}
	// Without --enable-scale-out this route exists only to refuse.
	const generate = "/inference/v1/generate"
	_, err = client.fetch(ctx, generate, []byte("{}"))
	if refusal, ok := errors.AsType[*StatusError](err); ok && refusal.Status == http.StatusForbidden {
		v.traits.Routes = slices.DeleteFunc(v.traits.Routes, func(path string) bool { return path == generate })
	}
	if err := v.learnRanks(ctx); err != nil {
		return nil, err
	}
	return v, v.learnChatBudget(ctx, models[0])
}

const (
	vllmRunning, vllmWaiting, vllmKVUsage = "vllm:num_requests_running", "vllm:num_requests_waiting", "vllm:kv_cache_usage_perc"
	vllmPromptTokens, vllmOutputTokens    = "vllm:prompt_tokens_total", "vllm:generation_tokens_total"
	vllmCacheConfig                       = "vllm:cache_config_info"
)

// learnRanks reads the number of data-parallel ranks, which have a series each,
// and the size of their caches. The Rust frontend does not tell the size.
func (v *vllm) learnRanks(ctx context.Context) error {
	found, err := scrape(ctx, v.client, vllmRunning, vllmCacheConfig)
	if ranks := len(found[vllmRunning]); ranks > 1 {
		v.traits.Ranks = ranks
	}
	for _, config := range found[vllmCacheConfig] {
		v.traits.KVCacheTokens, _ = strconv.Atoi(config.labels["kv_cache_size_tokens"])
	}
	if IsUnreachable(err) {
		return err
	}
	return nil // an engine can serve without its metrics
}

var budgetInRefusal = regexp.MustCompile(`max_tokens=(\d+)`)

// learnChatBudget finds the max_tokens of a chat request that names none. A
// model's generation config can set it, and no route shows it. But a min_tokens
// that cannot fit is refused with the figure, at no cost to the engine.
func (v *vllm) learnChatBudget(ctx context.Context, model listedModel) error {
	probe := jsonedit.NewObject()
	probe.Set("model", jsonedit.String(model.ID))
	probe.Set("messages", `[{"role":"user","content":"hi"}]`)
	probe.Set("min_tokens", jsonedit.Int(model.MaxModelLen))
	promptTokens, err := v.CountTokens(ctx, protocol.DialectChat, probe)
	if IsRefusal(err) {
		return nil // the model has no chat template
	} else if err != nil {
		return err
	}
	_, err = v.client.fetch(ctx, "/v1/chat/completions", probe.Bytes())
	refusal, answered := errors.AsType[*StatusError](err)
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
	return nil
}

func (v *vllm) Traits() Traits { return v.traits }

func (v *vllm) Catalog(ctx context.Context) (Catalog, error) {
	models, err := listModels(ctx, v.client)
	if err != nil {
		return Catalog{}, err
	}
	return models.catalog(models[0].MaxModelLen)
}

func (v *vllm) Health(ctx context.Context) error {
	_, err := v.client.fetch(ctx, "/health", nil)
	return err
}

func (v *vllm) Load(ctx context.Context) (*Load, error) {
	found, err := scrape(ctx, v.client, vllmRunning, vllmWaiting, vllmKVUsage, vllmPromptTokens, vllmOutputTokens)
	if found.keepRank(v.client, "engine"); len(found[vllmRunning]) == 0 {
		return nil, err
	}
	return &Load{
		EngineLoad: protocol.EngineLoad{Running: int(found.sum(vllmRunning)), Waiting: int(found.sum(vllmWaiting)), KVUsage: found.mean(vllmKVUsage)},
		// The token counters rest during a chunked prefill, but the cache fills.
		Progress: found.sum(vllmPromptTokens, vllmOutputTokens, vllmKVUsage),
	}, nil
}

func (v *vllm) Send(ctx context.Context, request Request) (*http.Response, error) {
	return v.client.Send(ctx, request)
}

// vllmPromptFields are the request fields that shape the prompt and that /tokenize takes.
var vllmPromptFields = map[protocol.Dialect][]string{
	protocol.DialectCompletion: {"model", "prompt", "add_special_tokens"},
	protocol.DialectChat: {
		"model", "messages", "tools", "add_special_tokens", "add_generation_prompt", "continue_final_message",
		"chat_template", "chat_template_kwargs", "media_io_kwargs", "mm_processor_kwargs",
	},
}

func (v *vllm) CountTokens(ctx context.Context, dialect protocol.Dialect, request *jsonedit.Object) (int, error) {
	reply, err := fetchJSON[struct{ Count int }](ctx, v.client, "/tokenize", tokenizeQuery(dialect, request))
	return reply.Count, err
}

func (v *vllm) RenderChat(ctx context.Context, request *jsonedit.Object) (string, error) {
	tokenized, err := v.client.fetch(ctx, "/tokenize", tokenizeQuery(protocol.DialectChat, request))
	if err != nil {
		return "", err
	}
	query := request.Select("model")
	query.Set("tokens", jsonedit.Value(tokenized).Get("tokens"))
	reply, err := fetchJSON[struct{ Prompt string }](ctx, v.client, "/detokenize", query.Bytes())
	return reply.Prompt, err
}

func tokenizeQuery(dialect protocol.Dialect, request *jsonedit.Object) []byte {
	query := request.Select(vllmPromptFields[dialect]...)
	if dialect == protocol.DialectChat {
		query.Set("chat_template_kwargs", templateArguments(request))
	}
	return query.Bytes()
}

// templateArguments adds the fields that the chat route hands to the template
// and that /tokenize does not know.
func templateArguments(request *jsonedit.Object) jsonedit.Value {
	arguments := request.Get("chat_template_kwargs")
	if documents := request.Get("documents"); documents.IsSet() {
		arguments = arguments.With("documents", documents)
	}
	if effort := request.Get("reasoning_effort"); effort.IsSet() {
		arguments = arguments.With("reasoning_effort", effort)
		if arguments.Get("enable_thinking") == "" {
			arguments = arguments.With("enable_thinking", jsonedit.Value(strconv.FormatBool(effort.Text() != "none")))
		}
	}
	if !arguments.IsSet() {
		return ""
	}
	return arguments
}
