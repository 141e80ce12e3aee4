package llamacpp

import (
	"cmp"
	"errors"
	"slices"

	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/worker/codec/responses"
)

// responsesAsChat makes the chat that the server itself makes of a Responses request.
// The server hands its own settings on to that chat as they are.
func responsesAsChat(body *jsonedit.Object) (*jsonedit.Object, error) {
	request, err := responses.Read(body, false,
		"top_k", "min_p", "typical_p", "repeat_penalty", "repeat_last_n", "seed", "stop", "ignore_eos", "logit_bias",
		"chat_template_kwargs", "cache_prompt", "cache_salt", "priority", "lora", "response_format", "tool_choice")
	if err != nil {
		return nil, err
	}
	if request.Format.IsSet() {
		// The builds that we know ignore it. To do likewise would be wrong with one that does not.
		return nil, errors.New("nothing tells whether this build obeys `text.format`")
	}
	var conversation responses.Conversation
	if request.Instructions != "" {
		conversation.Add(responses.Message{Role: "system", Content: jsonedit.String(request.Instructions.Text())})
	}
	if request.Input.IsString() {
		conversation.Add(responses.Message{Role: "user", Content: request.Input})
	}
	for item := range request.Input.Elements() {
		if !addItem(&conversation, item) {
			return nil, errors.New("llama.cpp may refuse this item of type " + responses.ItemType(item))
		}
	}
	chat := request.Chat
	chat.Set("messages", conversation.Messages("reasoning_content"))
	chat.Set("reasoning_effort", request.Effort) // a build reads it on both routes or on neither

	var functions []jsonedit.Value
	for _, tool := range request.Tools {
		if definition := tool.Definition; tool.Type() == "function" && tool.Namespace == "" { // the server skips the others
			function := definition.With("type", "").With("strict", cmp.Or(definition.Get("strict"), jsonedit.True))
			functions = append(functions, `{"type":"function","function":`+function+`}`)
		}
	}
	if len(functions) > 0 && !chat.Get("stop").IsEmpty() {
		return nil, errors.New("its chat does not tell that a stop string has cut a call short")
	} else if len(functions) > 0 {
		chat.Set("tools", jsonedit.Array(functions...))
	}
	return chat, nil
}

// addItem reports whether every build takes the item.
func addItem(conversation *responses.Conversation, item jsonedit.Value) bool {
	content := item.Get("content")
	switch responses.ItemType(item) {
	case "message":
		parts := responses.ChatContent(content, false)
		if parts.IsString() {
			parts = jsonedit.Array(responses.TextPart(parts))
		}
		if role := item.Get("role").Text(); role != "assistant" {
			conversation.Add(responses.Message{Role: role, Content: parts})
			return true
		}
		turn := conversation.Turn()
		turn.Content = jsonedit.Array(slices.AppendSeq(slices.Collect(turn.Content.Elements()), parts.Elements())...)
		return item.Get("type").IsSet()
	case "reasoning":
		turn := conversation.Turn()
		if turn.Reasoning = content.First().Get("text"); len(turn.Calls) == 0 {
			turn.Content = cmp.Or(turn.Content, "[]")
		}
		return turn.Reasoning.IsSet()
	case "function_call":
		conversation.AddCall(item, item.Get("name").Text())
		return true
	case "function_call_output":
		output := item.Get("output")
		conversation.Add(responses.Message{Role: "tool", Content: responses.ChatContent(output, false), CallID: item.Get("call_id")})
		return !responses.HasImage(output)
	}
	return false
}
