package e2e

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/anthropics/anthropic-sdk-go/v2"
	anthropicstream "github.com/anthropics/anthropic-sdk-go/v2/packages/ssestream"
	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/packages/ssestream"
	"github.com/openai/openai-go/v3/responses"
	"github.com/tidwall/gjson"
)

// sdkAnswer is what an official SDK makes of a stream. Two right streams of one answer give equal values.
type sdkAnswer struct {
	reasoning, text string
	calls           string // the name and arguments of each, on a line
	parts           string // the types of the blocks or items, in order
	finish          string
	usage           [2]int64 // the tokens of the prompt and of the output
}

// errFailed is wrapped by the error of a stream that ended with its dialect's error event, and was sound up to there.
var errFailed = errors.New("the stream failed")

// accumulate reads a stream of the route with that dialect's SDK. It also checks what the SDKs let
// pass: that ids are unique and never change, and that indexes and sequence numbers are in order.
func (r reply) accumulate(path string) (sdkAnswer, error) {
	if r.status != http.StatusOK {
		return sdkAnswer{}, fmt.Errorf("status %d", r.status)
	}
	response := &http.Response{StatusCode: r.status, Header: r.header, Body: io.NopCloser(strings.NewReader(r.body)), Request: &http.Request{}}
	switch path {
	case messagesPath:
		return accumulateMessage(response)
	case responsesPath:
		return accumulateResponse(response)
	}
	return accumulateChat(response)
}

func checkIDs(ids []string) error {
	if slices.Contains(ids, "") || len(slices.Compact(slices.Sorted(slices.Values(ids)))) < len(ids) {
		return fmt.Errorf("the ids %q are not distinct", ids)
	}
	return nil
}

func accumulateChat(response *http.Response) (got sdkAnswer, _ error) {
	events := ssestream.NewStream[openai.ChatCompletionChunk](ssestream.NewDecoder(response), nil)
	var whole openai.ChatCompletionAccumulator
	var ids []string
	for events.Next() {
		chunk := events.Current()
		if !whole.AddChunk(chunk) {
			return got, fmt.Errorf("the SDK rejects %s", chunk.RawJSON())
		}
		delta := gjson.Get(chunk.RawJSON(), "choices.0.delta")
		got.reasoning += delta.Get("[reasoning,reasoning_content].0").Str
		for _, call := range delta.Get("tool_calls").Array() {
			if id := call.Get("id").Str; id != "" && int(call.Get("index").Int()) == len(ids) {
				ids = append(ids, id)
			} else if id != "" {
				return got, fmt.Errorf("a second id for a call: %s", call.Raw)
			}
		}
	}
	for _, choice := range whole.Choices {
		got.text, got.finish = choice.Message.Content, choice.FinishReason
		for _, call := range choice.Message.ToolCalls {
			got.calls += call.Function.Name + call.Function.Arguments + "\n"
		}
		if len(choice.Message.ToolCalls) != len(ids) {
			return got, errors.New("a call has no id")
		}
	}
	got.usage = [2]int64{whole.Usage.PromptTokens, whole.Usage.CompletionTokens}
	return got, ended(got, events.Err(), checkIDs(ids))
}

// ended judges a stream by its error, which must take the place of a finish.
func ended(got sdkAnswer, failure, fault error) error {
	switch {
	case fault != nil:
		return fault
	case failure == nil && got.finish == "", failure != nil && got.finish != "":
		return errors.Join(fmt.Errorf("it ends with the finish %q", got.finish), failure)
	case failure != nil:
		return fmt.Errorf("%w: %w", errFailed, failure)
	}
	return nil
}

func accumulateMessage(response *http.Response) (got sdkAnswer, _ error) {
	events := anthropicstream.NewStream[anthropic.MessageStreamEventUnion](anthropicstream.NewDecoder(response), nil)
	var whole anthropic.Message
	var inputs []string // as they were streamed, since the SDK mends them
	open, starts, stopped := false, 0, false
	for events.Next() {
		event := events.Current()
		inOrder := !stopped
		switch event.Type {
		case "message_start":
			starts++
		case "content_block_start":
			inOrder, open, inputs = !open && int(event.Index) == len(inputs), true, append(inputs, "")
		case "content_block_delta", "content_block_stop":
			if inOrder, open = open && int(event.Index) == len(inputs)-1, event.Type != "content_block_stop"; inOrder {
				inputs[event.Index] += event.Delta.PartialJSON
			}
		case "message_stop":
			inOrder, stopped = inOrder && !open, true
		}
		if err := whole.Accumulate(event); err != nil || !inOrder || starts != 1 {
			return got, errors.Join(fmt.Errorf("%s is out of place", event.RawJSON()), err)
		}
	}
	var ids []string
	for i, block := range whole.Content {
		got.reasoning, got.text, got.parts = got.reasoning+block.Thinking, got.text+block.Text, got.parts+block.Type+" "
		if block.Type == "tool_use" {
			got.calls, ids = got.calls+block.Name+inputs[i]+"\n", append(ids, block.ID)
			if closed := i < len(inputs)-1 || !open; closed && inputs[i] != "" && !gjson.Valid(inputs[i]) && whole.StopReason != "max_tokens" {
				return got, fmt.Errorf("the cut call %s was closed", inputs[i])
			}
		}
	}
	if stopped {
		got.finish = string(whole.StopReason)
	}
	usage := whole.Usage
	got.usage = [2]int64{usage.InputTokens + usage.CacheReadInputTokens + usage.CacheCreationInputTokens, usage.OutputTokens}
	return got, ended(got, events.Err(), checkIDs(ids))
}

// accumulateResponse adds up the deltas, which Go's SDK leaves to its caller, and compares them with the last event's response.
func accumulateResponse(response *http.Response) (got sdkAnswer, _ error) {
	events := ssestream.NewStream[responses.ResponseStreamEventUnion](ssestream.NewDecoder(response), nil)
	var id string
	var items, callIDs []string
	var next int64
	var failure error
	for events.Next() {
		event := events.Current()
		if event.Type == "keepalive" {
			continue
		}
		inOrder := event.SequenceNumber == next && got.finish == "" && failure == nil && (event.Type == "response.created") == (next == 0)
		if next++; event.Type == "response.created" {
			id = event.Response.ID
		}
		inOrder = inOrder && (event.Response.ID == "" || event.Response.ID == id) && (event.ItemID == "" || slices.Index(items, event.ItemID) == int(event.OutputIndex))
		switch event.Type {
		case "response.output_item.added":
			inOrder, items, got.parts = inOrder && int(event.OutputIndex) == len(items), append(items, event.Item.ID), got.parts+event.Item.Type+" "
			if event.Item.Type == "function_call" {
				got.calls, callIDs = got.calls+event.Item.Name+"\n", append(callIDs, event.Item.CallID)
			}
		case "response.reasoning_text.delta", "response.reasoning_summary_text.delta":
			got.reasoning += event.Delta
		case "response.output_text.delta":
			got.text += event.Delta
		case "response.function_call_arguments.delta":
			got.calls = strings.TrimSuffix(got.calls, "\n") + event.Delta + "\n"
		case "response.failed":
			failure = errors.New(event.Response.Error.Message)
		case "response.completed", "response.incomplete":
			got.finish, got.usage = string(event.Response.Status), [2]int64{event.Response.Usage.InputTokens, event.Response.Usage.OutputTokens}
			inOrder = inOrder && summarize(gjson.Get(event.RawJSON(), "response.output")) == fmt.Sprint(items, callIDs, got.reasoning, got.text, got.calls)
		}
		if !inOrder {
			return got, fmt.Errorf("%s does not follow from the events before it", event.RawJSON())
		}
	}
	return got, ended(got, errors.Join(events.Err(), failure), checkIDs(append(items, callIDs...)))
}

func summarize(output gjson.Result) string {
	var items, callIDs []string
	texts := map[string]string{}
	for _, item := range output.Array() {
		kind := item.Get("type").Str
		items = append(items, item.Get("id").Str)
		for _, text := range item.Get("content.#.text").Array() {
			texts[kind] += text.Str
		}
		if kind == "function_call" {
			texts[kind], callIDs = texts[kind]+item.Get("name").Str+item.Get("arguments").Str+"\n", append(callIDs, item.Get("call_id").Str)
		}
	}
	return fmt.Sprint(items, callIDs, texts["reasoning"], texts["message"], texts["function_call"])
}
