package demo

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/tidwall/gjson"
)

type streamRequest struct {
	chatRequest
	Stream        bool `json:"stream"`
	StreamOptions struct {
		IncludeUsage bool `json:"include_usage"`
	} `json:"stream_options"`
	// IgnoreEOS makes the answer as long as MaxTokens.
	IgnoreEOS bool `json:"ignore_eos"`
}

// streamed is an answer that came whole.
type streamed struct {
	text     string
	tokens   int
	attempts int
	// finisher is the worker of the last attempt.
	finisher string
}

// stream asks for an answer of request.MaxTokens. onText, unless nil, gets each piece
// of it, with the worker that the answer began on.
func (c routerClient) stream(ctx context.Context, request chatRequest, onText func(worker, text string)) (answer streamed, err error) {
	asked := streamRequest{chatRequest: request, Stream: true, IgnoreEOS: true}
	asked.StreamOptions.IncludeUsage = true
	body, _ := json.Marshal(asked) // cannot fail
	response, err := send(ctx, http.MethodPost, c.api+chatPath, body)
	if err != nil {
		return answer, err
	}
	defer response.Body.Close()

	lines := bufio.NewScanner(response.Body)
	for lines.Scan() {
		data, isData := strings.CutPrefix(lines.Text(), "data: ")
		if !isData {
			continue
		}
		if data == "[DONE]" {
			return answer, nil
		}
		chunk := gjson.Parse(data)
		if failure := chunk.Get("error.message"); failure.Exists() {
			return answer, fmt.Errorf("the stream failed: %s", failure.Str)
		}
		text := chunk.Get("choices.0.delta.content").Str
		if answer.text += text; text != "" && onText != nil {
			onText(response.Header.Get("X-Flotilla-Worker"), text)
		}
		if routing := chunk.Get("metrics.routing"); routing.Exists() {
			answer.tokens = int(chunk.Get("usage.completion_tokens").Int())
			answer.attempts, answer.finisher = int(routing.Get("attempts").Int()), routing.Get("workers.@reverse.0").Str
		}
	}
	return answer, errors.Join(errors.New("the stream broke off"), lines.Err())
}
