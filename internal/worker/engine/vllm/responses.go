package vllm

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/worker/codec/responses"
	"flotilla/internal/worker/engine"
)

// responsesRoute is how one vLLM turns a Responses request into a prompt and its sampling.
type responsesRoute struct {
	version string
	rust    bool
	stores  bool
	// parsesCalls is false without a tool parser. Chat then refuses tools, and Responses shows them to the model.
	parsesCalls bool
}

// harmonyTokens are one token each for gpt-oss, whose prompt vLLM builds by other rules on each route.
const harmonyTokens = `"<|start|><|channel|><|constrain|><|return|>"`

// learnResponses lets chat serve Responses, if it can do so exactly. No request here can start any work.
func (v *adapter) learnResponses(ctx context.Context) error {
	v.traits.StoresResponses = true // unless it shows otherwise
	route := responsesRoute{version: v.traits.Version, rust: v.traits.Name == rustName}
	if !slices.Contains(v.traits.Routes, "/v1/responses") || route.before("0.32") {
		return nil
	}
	ask := func(path, members string) ([]byte, error) {
		reply, err := v.client.Fetch(ctx, path, fmt.Appendf(nil, `{"model":%s,%s}`, jsonedit.String(v.model), members))
		if refusal, answered := errors.AsType[*engine.StatusError](err); answered {
			return refusal.Body, nil
		}
		return reply, err
	}
	tokens, err := ask("/tokenize", `"add_special_tokens":false,"prompt":`+harmonyTokens)
	if count, _ := jsonedit.Value(tokens).Get("count").Int(); err != nil || count <= 4 {
		return err
	}
	// The route for stored responses is there either way. An engine without a store refuses `background` before it looks for the id.
	refusal, err := ask("/v1/responses", `"input":"hi","background":true,"previous_response_id":"none"`)
	if err != nil {
		return err
	}
	route.stores = jsonedit.Value(refusal).Get("error").Get("param").Text() != "background"
	v.traits.StoresResponses = route.stores
	// The missing parser is found before the budget that cannot be met.
	refusal, err = ask("/v1/chat/completions", `"messages":[{"role":"user","content":"hi"}],"tools":[{"type":"function","function":{"name":"f"}}],"max_tokens":1,"min_tokens":2`)
	route.parsesCalls = !bytes.Contains(refusal, []byte("--tool-call-parser"))
	v.traits.AsChat[protocol.DialectResponses] = route.asChat
	return err
}

func (r responsesRoute) before(release string) bool { return releasedBefore(r.version, release) }

func (r responsesRoute) asChat(body *jsonedit.Object) (*jsonedit.Object, error) {
	settings := []string{
		"top_k", "min_p", "repetition_penalty", "seed", "stop", "stop_token_ids", "ignore_eos", "logit_bias", "skip_special_tokens",
		"include_stop_str_in_output", "structured_outputs", "chat_template_kwargs", "vllm_xargs", "priority", "cache_salt", "session_id",
	}
	if !r.before("0.36") {
		settings = append(settings, "min_tokens", "thinking_token_budget")
	}
	request, err := responses.Read(body, r.stores, settings...)
	if err != nil {
		return nil, err
	}
	chat := request.Chat
	for name, value := range chat.Get("chat_template_kwargs").Members() {
		if !value.IsSet() || value.Text() == "auto" {
			return nil, fmt.Errorf("chat would not hand %s: %s to the template", name, value)
		}
	}
	if request.Effort.IsSet() {
		chat.Set("reasoning_effort", request.Effort)
	}
	return chat, errors.Join(r.setMessages(request), r.setTools(request), r.setFormat(request))
}

func (r responsesRoute) setFormat(request *responses.Request) error {
	format, chat := request.Format, request.Chat
	schema := format.Get("schema")
	switch {
	case !format.IsSet():
	case chat.Get("structured_outputs").IsSet():
		return errors.New("vLLM refuses `text.format` with `structured_outputs`")
	case r.rust && schema.IsSet():
		chat.Set("response_format", `{"type":"json_schema","json_schema":`+format.With("type", "")+`}`)
	case r.rust:
		chat.Set("response_format", format)
	// Python's chat would show a response_format to the template too, which its Responses do not.
	case schema.IsSet():
		chat.Set("structured_outputs", `{"json":`+schema+`}`)
	default:
		chat.Set("structured_outputs", `{"json_object":true}`)
	}
	return nil
}

func (r responsesRoute) setTools(request *responses.Request) error {
	var functions []jsonedit.Value
	var exact, local []string // the tools that a named choice may mean
	chosen := request.ToolChoice.Get("name").Text()
	for _, tool := range request.Tools {
		function := tool.Definition.With("type", "")
		switch kind := tool.Type(); {
		case kind != "function" && r.rust:
			return fmt.Errorf("the Rust frontend refuses a tool of type %s", kind)
		case kind == "web_search":
			continue
		case kind == "custom":
			if function = r.customAsFunction(tool); function == "" {
				return errors.New("this release is not known to serve such a custom tool")
			}
		}
		name := tool.ChatName()
		functions = append(functions, `{"type":"function","function":`+function.With("name", jsonedit.String(name))+`}`)
		if name == chosen {
			exact = append(exact, name)
		} else if tool.Definition.Get("name").Text() == chosen {
			local = append(local, name)
		}
	}
	choice := cmp.Or(request.ToolChoice, `"auto"`)
	if len(exact) == 0 {
		exact = local
	}
	switch {
	case len(request.Tools) == 0 && (choice == `"auto"` || choice == `"none"`):
		return nil
	case len(functions) == 0, choice.IsObject() && len(exact) != 1, r.rust && choice.Get("type").Text() == "custom":
		return errors.New("`tool_choice` has no tool to choose")
	case !r.parsesCalls && choice != `"none"`:
		return errors.New("without --tool-call-parser, chat refuses tools")
	case !request.Chat.Get("stop_token_ids").IsEmpty():
		return errors.New("chat does not tell a call that a stop token has cut short from one that the model has ended")
	case choice.IsObject():
		choice = `{"type":"function","function":{"name":` + jsonedit.String(exact[0]) + `}}`
	}
	request.Chat.Set("tools", jsonedit.Array(functions...))
	request.Chat.Set("tool_choice", choice)
	return nil
}

// customAsFunction returns the function that the model is shown for a custom tool, or nothing.
func (r responsesRoute) customAsFunction(tool responses.Tool) jsonedit.Value {
	description, format := tool.Definition.Get("description"), tool.Definition.Get("format")
	hasGrammar, payload := format.Get("type").Text() == "grammar", "text"
	if r.before("0.36") {
		if payload = "freeform text"; !r.before("0.33") || hasGrammar || tool.Namespace != "" {
			return ""
		}
	}
	if hasGrammar {
		text := "The `input` argument must match this " + format.Get("syntax").Text() + " grammar:\n" + format.Get("definition").Text()
		if !description.IsEmpty() {
			text = description.Text() + "\n\n" + text
		}
		description = jsonedit.String(text)
	}
	parameters := `{"type":"object","properties":{"input":{"type":"string","description":"The ` + payload + ` payload for this tool."}},` +
		`"required":["input"],"additionalProperties":false}`
	return jsonedit.Value("{}").With("description", description).With("parameters", jsonedit.Value(parameters))
}
