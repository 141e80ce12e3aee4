package vllm

import (
	"context"
	"strconv"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/worker/engine"
)

// promptFields are the request fields that shape the prompt and that /tokenize takes.
var promptFields = map[protocol.Dialect][]string{
	protocol.DialectCompletion: {"model", "prompt", "add_special_tokens"},
	protocol.DialectChat: {
		"model", "messages", "tools", "add_special_tokens", "add_generation_prompt", "continue_final_message",
		"chat_template", "chat_template_kwargs", "media_io_kwargs", "mm_processor_kwargs",
	},
}

func (v *adapter) CountTokens(ctx context.Context, dialect protocol.Dialect, request *jsonedit.Object) (int, error) {
	reply, err := engine.FetchJSON[struct{ Count int }](ctx, v.client, "/tokenize", tokenizeQuery(dialect, request))
	return reply.Count, blameChat(ctx, v.client, dialect, request, err)
}

func (v *adapter) RenderChat(ctx context.Context, request *jsonedit.Object) (string, error) {
	tokenized, err := v.client.Fetch(ctx, "/tokenize", tokenizeQuery(protocol.DialectChat, request))
	if err != nil {
		return "", err
	}
	query := request.Select("model")
	query.Set("tokens", jsonedit.Value(tokenized).Get("tokens"))
	reply, err := engine.FetchJSON[struct{ Prompt string }](ctx, v.client, "/detokenize", query.Bytes())
	return reply.Prompt, err
}

func tokenizeQuery(dialect protocol.Dialect, request *jsonedit.Object) []byte {
	query := request.Select(promptFields[dialect]...)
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
