package vllm

import (
	"cmp"
	"errors"
	"strings"

	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/worker/codec/responses"
)

func (r responsesRoute) setMessages(request *responses.Request) error {
	var conversation responses.Conversation
	if !request.Instructions.IsEmpty() {
		conversation.Add(responses.Message{Role: "system", Content: request.Instructions})
	}
	if request.Input.IsString() {
		conversation.Add(responses.Message{Role: "user", Content: request.Input})
	}
	var last jsonedit.Value
	for item := range request.Input.Elements() {
		kind := responses.ItemType(item)
		if kind == "additional_tools" && !r.before("0.36") {
			continue // its tools are among the request's
		}
		if last = item; kind == "additional_tools" || !r.addItem(&conversation, item) {
			return errors.New("chat cannot hold this item of type " + kind + " as vLLM would")
		}
	}
	if status := last.Get("status").Text(); status != "" && status != "completed" {
		return errors.New("vLLM goes on with a last item that is unfinished")
	} else if len(conversation) == 0 {
		return errors.New("the input is empty")
	}
	request.Chat.Set("messages", conversation.Messages("reasoning"))
	return nil
}

// addItem reports whether the engine takes the item, and makes the same of it. A turn of the assistant has room for one
// reasoning and one text. The Rust frontend keeps a turn's parts in their order, which chat can tell only if it is the usual one.
func (r responsesRoute) addItem(conversation *responses.Conversation, item jsonedit.Value) bool {
	kind, content := responses.ItemType(item), item.Get("content")
	if strings.HasPrefix(kind, "custom_") && r.rust {
		return false
	}
	switch role := item.Get("role").Text(); {
	case kind == "message" && role != "assistant":
		conversation.Add(responses.Message{Role: role, Content: responses.ChatContent(content, r.rust)})
	case kind == "message":
		turn := conversation.Turn()
		if turn.Content != "" {
			turn = conversation.Add(responses.Message{Role: role})
		}
		if r.rust {
			turn.Content = joinText(content)
			return len(turn.Calls) == 0 && !turn.Content.IsEmpty()
		}
		if turn.Content = content; content.IsString() {
			return true
		}
		turn.Content = content.First().Get("text") // Python drops the other parts
		return turn.Content != "" && (item.Get("type").IsSet() || !r.before("0.36"))
	case kind == "reasoning":
		text, encrypted := cmp.Or(content.First().Get("text"), item.Get("summary").First().Get("text"), `""`), item.Get("encrypted_content")
		if r.rust && text.IsEmpty() {
			return !encrypted.IsSet()
		}
		turn := conversation.Turn()
		if turn.Reasoning != "" {
			turn = conversation.Add(responses.Message{Role: "assistant"})
		}
		if turn.Reasoning = text; r.rust {
			return !encrypted.IsSet() && turn.Content == "" && len(turn.Calls) == 0
		}
		return encrypted.IsEmpty()
	case strings.HasSuffix(kind, "_call"):
		conversation.AddCall(item, responses.ChatName(item.Get("namespace"), item.Get("name")))
		return kind == "function_call" || item.Get("namespace").IsEmpty() || !r.before("0.36")
	default:
		output := item.Get("output")
		result := conversation.Add(responses.Message{Role: "tool", Content: responses.ChatContent(output, false), CallID: item.Get("call_id")})
		if r.rust {
			result.Content = joinText(output)
			return !responses.HasImage(output)
		}
		for part := range output.Elements() {
			if part.Get("image_url").IsSet() && !part.Get("detail").IsSet() {
				return false // it has a default only in a message
			}
		}
	}
	return true
}

// joinText returns content as one string, with a line for each part that has text.
func joinText(content jsonedit.Value) jsonedit.Value {
	if content.IsString() {
		return content
	}
	var lines []string
	for part := range content.Elements() {
		if text := part.Get("text").Text(); text != "" {
			lines = append(lines, text)
		}
	}
	return jsonedit.String(strings.Join(lines, "\n"))
}
