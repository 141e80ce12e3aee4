package sglang

import (
	"context"
	"slices"
	"strings"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/worker/engine"
)

// call remembers what was changed in a request, so that its reply can be
// changed back.
type call struct {
	engine.Call
	route protocol.Route
	// model is the client's name for a model that was sent under another.
	model jsonedit.Value
	// addedMetaInfo and addedSpeculation say that only we asked for them.
	addedMetaInfo, addedSpeculation bool
	// miscountsReasoning says that some of the reasoning may have come before the request.
	miscountsReasoning bool
	// countsCached says that the chat stands for a response, whose own route counts cached tokens even without --enable-cache-report.
	countsCached bool
	cached       int
	figures      engine.Figures
}

func (s *adapter) Send(ctx context.Context, request engine.Request) (engine.Call, error) {
	if settings := s.setup.Load().settings; settings.hasRole() {
		return s.sendWithRole(ctx, request, settings)
	}
	return s.send(ctx, request, s.client.Send)
}

// send checks and edits a request, and then passes it on.
func (s *adapter) send(ctx context.Context, request engine.Request, pass func(context.Context, engine.Request) (engine.Call, error)) (_ engine.Call, err error) {
	if refusal := s.checkLoRA(request); refusal != nil {
		return nil, engine.Refusal(refusal)
	}
	settings := s.setup.Load().settings
	if err := settings.checkSalt(request); err != nil {
		return nil, err
	}
	if err := s.checkPrompts(ctx, request); err != nil {
		return nil, err
	}
	call := &call{route: request.Route, miscountsReasoning: request.Continues && settings.ReasoningParser != ""}
	if request.JSON != nil {
		request.JSON = request.JSON.Clone()
		s.nameModel(call, request.JSON)
		call.askForFigures(request.JSON, settings)
		if request.CacheSalt != "" && request.Route.RunsModel() {
			request.JSON.Set("cache_salt", jsonedit.String(request.CacheSalt))
		}
		call.adoptVLLMDefaults(request.JSON)
		if call.countsCached = request.Translates == protocol.DialectResponses; call.countsCached {
			request.JSON.Set("return_cached_tokens_details", jsonedit.True)
		}
		if rank, chosen := s.client.Rank(); chosen && request.Route.Dialect == protocol.DialectSGLangGenerate {
			request.JSON.Set("routed_dp_rank", jsonedit.Int(rank)) // this route ignores the rank's header
		}
	}
	if slices.Contains(foreignRoutes, request.Route.Path) {
		if request.JSON == nil {
			return nil, engine.BadRequest("", "The request body is not a JSON object.")
		}
		if err := s.fitForeign(ctx, request); err != nil {
			return nil, err
		}
		pass = s.sendForeign
	}
	if call.Call, err = pass(ctx, request); err != nil {
		return nil, wrapFailure(err)
	}
	if request.Route.Dialect == protocol.DialectChat && call.Head().Streamed && request.JSON != nil && !request.JSON.Get("tools").IsEmpty() {
		call.Call = &flushGuard{Call: call.Call, translated: request.Translates != ""}
	}
	return call, nil
}

// nameModel spells the model as SGLang needs it. SGLang echoes any name, calls a
// missing one "default", and serves the bare name of a LoRA adapter from the base model.
func (s *adapter) nameModel(call *call, body *jsonedit.Object) {
	names, model := s.names.Load(), body.Get("model")
	lora, responses := names.isLoRA(model.Text()), call.route.Dialect == protocol.DialectResponses
	switch {
	case call.route.Dialect == protocol.DialectSGLangGenerate:
		if lora && !body.Get("lora_path").IsSet() {
			body.Set("lora_path", model)
		}
		body.Delete("model") // it has chosen the worker, and /generate has no such field
		return
	case model.IsEmpty() && call.route.Path == "/classify": // a native route, without the field
		return
	case model.IsEmpty():
		model = jsonedit.String(names.models[0].ID)
		body.Set("model", model)
	}
	switch name := model.Text(); {
	case lora:
		call.model = model
		body.Set("model", jsonedit.String(names.current+":"+name))
	// Only /v1/responses checks the name, and a colon in a name that SGLang does not know asks for an adapter.
	case name == names.models[0].ID && name != names.current && (responses || strings.Contains(name, ":")):
		call.model = model
		body.Set("model", jsonedit.String(names.current))
	}
}

// askForFigures asks for the statistics that this server has for this request.
func (c *call) askForFigures(body *jsonedit.Object, settings serverSettings) {
	ask := func(field string) (added bool) {
		if added = !body.Get(field).Bool(); added {
			body.Set(field, jsonedit.True)
		}
		return added
	}
	chat := c.route.Dialect == protocol.DialectChat
	// A stream refuses meta_info, and with it a reply has its routed experts in another place.
	if chat && settings.Times && !body.Get("stream").Bool() && !body.Get("return_routed_experts").Bool() {
		c.addedMetaInfo = ask("return_meta_info")
	}
	// For a list of prompts, the figures would be those of the first alone.
	if settings.Speculation != "" && (chat || c.route.Dialect == protocol.DialectCompletion && !isPromptList(body.Get("prompt"))) {
		c.addedSpeculation = ask("return_spec_tokens_details")
	}
}

// isPromptList reports whether a completion has several prompts, rather than one of text or token ids.
func isPromptList(prompt jsonedit.Value) bool {
	first := prompt.First()
	return (first.IsString() || first.IsArray()) && prompt.Len() > 1
}

// adoptVLLMDefaults makes SGLang read a request as vLLM would.
func (c *call) adoptVLLMDefaults(body *jsonedit.Object) {
	switch {
	case c.route.Dialect == protocol.DialectCompletion && body.Get("max_tokens") == jsonedit.Null:
		body.Delete("max_tokens") // SGLang refuses a null here
	case c.route.Path == "/detokenize" && !body.Get("skip_special_tokens").IsSet():
		body.Set("skip_special_tokens", jsonedit.False)
	case c.route.Dialect == protocol.DialectTokenize && body.Get("continue_final_message").Bool():
		body.Delete("add_generation_prompt") // vLLM needs a false here, and SGLang refuses it
	}
}
