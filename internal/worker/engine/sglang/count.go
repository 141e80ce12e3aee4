package sglang

import (
	"context"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/worker/engine"
)

// uncounted are the fields of a chat request that /tokenize must not see.
// It builds a whole chat request, so all others stay. The chat route ignores the
// first three, and the rest can only get the count refused.
var uncounted = []string{
	"prompt", "add_generation_prompt", "add_special_tokens",
	"max_tokens", "max_completion_tokens", "min_tokens", "stream", "stream_options",
}

func (s *adapter) CountTokens(ctx context.Context, dialect protocol.Dialect, request *jsonedit.Object) (int, error) {
	settings := s.setup.Load().settings
	var query *jsonedit.Object
	switch {
	case dialect == protocol.DialectChat && request.Get("input_ids").IsArray():
		return request.Get("input_ids").Len(), nil
	case settings.LacksTokenizer:
		return 0, engine.ErrCannotCount
	case dialect == protocol.DialectChat && !hasMedia(request.Get("messages")):
		query = request.Clone()
		for _, field := range uncounted {
			query.Delete(field)
		}
	case dialect == protocol.DialectCompletion && (settings.CompletionTemplate == "" || request.Get("suffix").IsEmpty()):
		query = request.Select("prompt")
	default:
		return 0, engine.ErrCannotCount
	}
	reply, err := engine.FetchJSON[struct{ Count int }](ctx, s.client, "/tokenize", query.Bytes())
	return reply.Count, err
}

// RenderChat is not needed: SGLang appends a continued message to the finished prompt.
func (s *adapter) RenderChat(context.Context, *jsonedit.Object) (string, error) {
	return "", engine.ErrCannotRender
}

// hasMedia reports whether a message has a part that /tokenize would count
// as one placeholder, rather than as the tokens that it becomes.
func hasMedia(messages jsonedit.Value) bool {
	for message := range messages.Elements() {
		for part := range message.Get("content").Elements() {
			switch part.Get("type").Text() {
			case "image_url", "video_url", "audio_url", "input_audio":
				return true
			}
		}
	}
	return false
}
