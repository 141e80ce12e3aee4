package sglang

import (
	"cmp"
	"encoding/json"
	"errors"
	"slices"

	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/worker/codec"
	"flotilla/internal/worker/codec/messages"
	"flotilla/internal/worker/codec/responses"
)

// ownResponses has the types and architectures of model for which the Responses route has rules of its own. An engine that names no type may serve one.
var ownResponses = []string{"", "gpt_oss", "beam", "minicpm5_moe", "ErgoForCausalLM"}

// responsesAsChat returns nil for a server whose two routes differ on any request.
// Only Responses leave settings to --preferred-sampling-params.
func (s *adapter) responsesAsChat(setup *serverSetup, model modelInfo) codec.Translator {
	hasOwn := slices.ContainsFunc(ownResponses, func(name string) bool { return name == model.Type || slices.Contains(model.Architectures, name) })
	if !slices.Contains(setup.traits.Routes, "/v1/responses") || hasOwn || len(model.Preferred) > 0 {
		return nil
	}
	temperature := &responsesTemperature{adapter: s}
	return func(body *jsonedit.Object) (*jsonedit.Object, error) {
		if s.names.Load().isLoRA(body.Get("model").Text()) {
			return nil, errors.New("the Responses route takes no LoRA adapter")
		}
		chat, err := convertResponses(body, setup.settings)
		if err == nil && !chat.Get("temperature").IsSet() {
			err = temperature.set(chat)
		}
		return chat, err
	}
}

// convertResponses does what the engine's route does, where that is the same for every template.
func convertResponses(body *jsonedit.Object, settings serverSettings) (*jsonedit.Object, error) {
	request, err := responses.Read(body, settings.StoresResponses, "top_k", "min_p", "repetition_penalty", "stop", "chat_template_kwargs", "cache_salt")
	switch reasoning := body.Get("reasoning"); {
	case err != nil:
		return nil, err
	case request.Format.IsSet(), reasoning.IsSet() && !request.Effort.IsSet():
		return nil, errors.New("the model decides what becomes of `text.format`, and of `reasoning` without an effort")
	case reasoning.Get("summary").IsSet(), body.Get("include").Len() > 0:
		return nil, errors.New("only the engine's route gives reasoning as a summary, or encrypted")
	case body.Get("chat_template_kwargs").Get("spaces_between_special_tokens").IsSet():
		return nil, errors.New("only chat reads `spaces_between_special_tokens`")
	}
	var conversation responses.Conversation
	if request.Instructions.Text() != "" {
		conversation.Add(responses.Message{Role: "system", Content: request.Instructions})
	}
	if request.Input.IsString() {
		conversation.Add(responses.Message{Role: "user", Content: request.Input})
	}
	for item := range request.Input.Elements() {
		if !addItem(&conversation, item) {
			return nil, errors.New("the model may decide what becomes of this item of type " + responses.ItemType(item))
		}
	}
	request.Chat.Set("messages", conversation.Messages("reasoning_content"))
	request.Chat.Set("reasoning_effort", request.Effort)
	return request.Chat, setFunctions(request, settings)
}

// addItem reports whether it knows what the route makes of the item.
func addItem(conversation *responses.Conversation, item jsonedit.Value) bool {
	content := item.Get("content")
	switch kind, role := responses.ItemType(item), item.Get("role").Text(); {
	case item.Get("namespace").IsSet(), responses.HasImage(content), responses.HasImage(item.Get("output")):
		return false
	case role == "user", role == "system" && content.IsString() && len(*conversation) == 0: // others are merged for some templates
		conversation.Add(responses.Message{Role: role, Content: responses.ChatContent(content, false)})
		return true
	case role == "assistant":
		turn := conversation.Turn()
		isFirst := turn.Content == "" && len(turn.Calls) == 0
		turn.Content, turn.Phase = responses.ChatContent(content, false), item.Get("phase")
		return isFirst && !content.IsEmpty()
	case kind == "reasoning":
		turn := conversation.Turn()
		isFirst := turn.Reasoning == "" && turn.Content == "" && len(turn.Calls) == 0
		turn.Reasoning = cmp.Or(joinTexts("\n", item.Get("summary")), joinTexts("\n", content))
		return isFirst && turn.Reasoning != ""
	case kind == "function_call":
		conversation.AddCall(item, item.Get("name").Text())
		arguments := item.Get("arguments").Text()
		return json.Valid([]byte(arguments)) && arguments[0] == '{' && conversation.Turn().Phase != `"final_answer"`
	case kind == "function_call_output":
		output := item.Get("output")
		if !output.IsString() {
			output = cmp.Or(joinTexts("", output), `""`)
		}
		conversation.Add(responses.Message{Role: "tool", Content: output, CallID: item.Get("call_id")})
		return true
	}
	return false
}

// joinTexts returns nothing if no part has any text.
func joinTexts(separator string, parts jsonedit.Value) jsonedit.Value {
	var texts []jsonedit.Value
	for part := range parts.Elements() {
		texts = append(texts, part.Get("text"))
	}
	if texts = nonEmpty(texts); len(texts) == 0 {
		return ""
	}
	return messages.Join(separator, texts...)
}

func setFunctions(request *responses.Request, settings serverSettings) error {
	var functions []jsonedit.Value
	for _, tool := range request.Tools {
		definition := tool.Definition
		if tool.Type() == "web_search" {
			continue
		} else if tool.Type() != "function" || tool.Namespace != "" || definition.Get("defer_loading").IsSet() || settings.ToolParser == "" {
			return errors.New("only plain functions under a tool parser are known to be served alike")
		}
		// The template sees these members, in this order.
		functions = append(functions, `{"type":"function","function":{"name":`+definition.Get("name")+`,"description":`+cmp.Or(definition.Get("description"), jsonedit.Null)+
			`,"parameters":`+cmp.Or(definition.Get("parameters"), jsonedit.Null)+`,"strict":`+cmp.Or(definition.Get("strict"), jsonedit.False)+`}}`)
	}
	choice := cmp.Or(request.ToolChoice, `"auto"`)
	switch {
	case len(functions) == 0 && (choice.IsObject() || choice == `"required"`):
		return errors.New("`tool_choice` has no tool to choose")
	case len(functions) == 0:
		request.Chat.Set("tool_choice", `"none"`)
		return nil
	case choice.IsObject():
		choice = `{"type":"function","function":{"name":` + choice.Get("name") + `}}`
	}
	request.Chat.Set("tools", jsonedit.Array(functions...))
	request.Chat.Set("tool_choice", choice)
	return nil
}
