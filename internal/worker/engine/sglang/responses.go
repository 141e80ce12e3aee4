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
	habits := s.responsesHabits(setup.settings)
	return func(body *jsonedit.Object) (*jsonedit.Object, error) {
		if s.names.Load().isLoRA(body.Get("model").Text()) {
			return nil, errors.New("the Responses route takes no LoRA adapter")
		}
		chat, err := convertResponses(body, setup.settings, habits)
		if err != nil || chat.Get("temperature").IsSet() {
			return chat, err
		}
		temperature, err := habits.temperature()
		chat.Set("temperature", temperature)
		return chat, err
	}
}

// convertResponses does what the engine's route does. It asks only for the habits that the request needs.
func convertResponses(body *jsonedit.Object, settings serverSettings, habits responsesHabits) (*jsonedit.Object, error) {
	request, err := responses.Read(body, settings.StoresResponses, "top_k", "min_p", "repetition_penalty", "stop", "chat_template_kwargs", "cache_salt")
	reasoning := body.Get("reasoning")
	switch {
	case err != nil:
		return nil, err
	case request.Format.IsSet():
		return nil, errors.New("the model decides what becomes of `text.format`")
	case body.Get("include").Len() > 0 && !reasoning.Get("summary").IsSet():
		// A client that keeps only a reasoning item's summary and encrypted content would have nothing to send back.
		return nil, errors.New("only the engine's route gives reasoning encrypted")
	case body.Get("chat_template_kwargs").Get("spaces_between_special_tokens").IsSet():
		return nil, errors.New("only chat reads `spaces_between_special_tokens`")
	}
	if err := setFunctions(request, settings); err != nil {
		return nil, err
	}
	if err := setConversation(request, habits); err != nil {
		return nil, err
	}
	if hasNamespace(body.Get("tools"), request.Input) {
		if drops, err := habits.dropsNamespaces(); err != nil || !drops {
			return nil, cmp.Or(err, errors.New("only the engine's route shows a namespace to this model"))
		}
	}
	effort := request.Effort
	if reasoning.IsSet() && effort == "" { // null is no effort on either route
		effort, err = habits.effort()
	}
	request.Chat.Set("reasoning_effort", effort)
	return request.Chat, err
}

func hasNamespace(tools, input jsonedit.Value) bool {
	return slices.ContainsFunc(slices.Collect(tools.Elements()), func(tool jsonedit.Value) bool { return tool.Get("type").Text() == "namespace" }) ||
		slices.ContainsFunc(slices.Collect(input.Elements()), func(item jsonedit.Value) bool { return item.Get("namespace").IsSet() })
}

func setConversation(request *responses.Request, habits responsesHabits) error {
	var conversation responses.Conversation
	if request.Instructions.Text() != "" {
		conversation.Add(responses.Message{Role: "system", Content: request.Instructions})
	}
	if request.Input.IsString() {
		conversation.Add(responses.Message{Role: "user", Content: request.Input})
	}
	habitMatters := false
	for item := range request.Input.Elements() {
		if !addItem(&conversation, item) {
			return errors.New("the model may decide what becomes of this item of type " + responses.ItemType(item))
		}
		// A lone string at the start is the same merged or not. The trial also shows that a developer's message gets its label.
		role := item.Get("role").Text()
		habitMatters = habitMatters || role == "developer" || role == "system" && (len(conversation) > 1 || !item.Get("content").IsString())
	}
	if habitMatters {
		if merges, err := habits.mergesSystem(); err != nil {
			return err
		} else if merges {
			conversation = mergeSystem(conversation)
		}
	}
	request.Chat.Set("messages", conversation.Messages("reasoning_content"))
	return nil
}

// mergeSystem makes one first message of the texts of all system messages.
func mergeSystem(conversation responses.Conversation) responses.Conversation {
	var texts []jsonedit.Value
	merged := responses.Conversation{{Role: "system"}}
	for _, message := range conversation {
		if message.Role == "system" {
			texts = append(texts, messages.Strings(message.Content)...)
		} else {
			merged = append(merged, message)
		}
	}
	merged[0].Content = messages.Join("\n\n", texts...)
	return merged
}

// labelled returns a developer's content as that of a system message.
func labelled(content jsonedit.Value) jsonedit.Value {
	if content.IsString() {
		return messages.Join("\n", `"Developer instructions:"`, content)
	}
	parts := slices.Collect(content.Elements())
	parts[0] = responses.TextPart(labelled(parts[0].Get("text")))
	return jsonedit.Array(parts...)
}

// addItem reports whether it knows what the route makes of the item.
func addItem(conversation *responses.Conversation, item jsonedit.Value) bool {
	content := item.Get("content")
	switch kind, role := responses.ItemType(item), item.Get("role").Text(); {
	case responses.HasImage(content), responses.HasImage(item.Get("output")):
		return false
	case role == "developer" && !content.IsEmpty():
		conversation.Add(responses.Message{Role: "system", Content: labelled(responses.ChatContent(content, false))})
		return true
	case role == "user", role == "system" && (content.IsString() || !content.IsEmpty()):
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
	isOffered := false // the tool that a named choice means
	for _, tool := range request.Tools {
		definition := tool.Definition
		if tool.Type() == "web_search" || tool.Namespace != "" {
			continue
		} else if tool.Type() != "function" || definition.Get("defer_loading").IsSet() || settings.ToolParser == "" {
			return errors.New("only plain functions under a tool parser are known to be served alike")
		}
		isOffered = isOffered || tool.ChatName() == request.ToolChoice.Get("name").Text()
		// The template sees these members, in this order.
		functions = append(functions, `{"type":"function","function":{"name":`+definition.Get("name")+`,"description":`+cmp.Or(definition.Get("description"), jsonedit.Null)+
			`,"parameters":`+cmp.Or(definition.Get("parameters"), jsonedit.Null)+`,"strict":`+cmp.Or(definition.Get("strict"), jsonedit.False)+`}}`)
	}
	choice := cmp.Or(request.ToolChoice, `"auto"`)
	switch {
	case choice.IsObject() && !isOffered, len(functions) == 0 && choice == `"required"`:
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
