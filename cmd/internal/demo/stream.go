package demo

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/tidwall/gjson"
)

// The labels of an answer's parts.
const (
	thinking  = "thinking"
	assistant = "assistant"
	calling   = "tool call"
)

// streamed is an answer that came whole. Only a chat's has more than the text.
type streamed struct {
	text     string
	tokens   int
	attempts int
	// finisher is the worker of the last attempt.
	finisher string
}

// stream runs an errand. onPiece, unless nil, gets each piece of a chat's answer, with its
// label and the worker that the answer began on.
func (c routerClient) stream(ctx context.Context, e errand, model string, conversation []message, onPiece func(worker, label, text string)) (answer streamed, err error) {
	response, err := send(ctx, http.MethodPost, c.api+e.path, e.body(model, conversation))
	if err != nil {
		return answer, err
	}
	defer response.Body.Close()
	show := func(label, text string) {
		if text != "" && onPiece != nil {
			onPiece(response.Header.Get("X-Flotilla-Worker"), label, text)
		}
	}

	lines := bufio.NewScanner(response.Body)
	for lines.Scan() {
		data, isData := strings.CutPrefix(lines.Text(), "data: ")
		if !isData {
			continue
		}
		event := gjson.Parse(data)
		if failure := cmp.Or(event.Get("error.message").Str, event.Get("response.error.message").Str); failure != "" {
			return answer, fmt.Errorf("the stream failed: %s", failure)
		}
		switch cmp.Or(event.Get("type").Str, data) {
		case "[DONE]", "message_stop", "response.completed":
			return answer, nil
		case "content_block_delta":
			answer.text += event.Get("delta.text").Str
		case "response.output_text.delta":
			answer.text += event.Get("delta").Str
		}
		delta := event.Get("choices.0.delta")
		answer.text += delta.Get("content").Str
		show(thinking, delta.Get("reasoning").Str)
		show(assistant, delta.Get("content").Str)
		for _, call := range delta.Get("tool_calls.#.function").Array() {
			if name := call.Get("name").Str; name != "" {
				show(calling, name+" ")
			}
			show(calling, call.Get("arguments").Str)
		}
		if routing := event.Get("metrics.routing"); routing.Exists() {
			answer.tokens = int(event.Get("usage.completion_tokens").Int())
			answer.attempts, answer.finisher = int(routing.Get("attempts").Int()), routing.Get("workers.@reverse.0").Str
		}
	}
	return answer, errors.Join(errors.New("the stream broke off"), lines.Err())
}
