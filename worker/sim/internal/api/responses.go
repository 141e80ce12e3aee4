package api

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"

	"github.com/tidwall/gjson"

	"flotilla/worker/sim/internal/engine"
)

// responsesAsChat reads a request of the Responses API as a chat. Like vLLM by default, it stores nothing.
func (f *Frontend) responsesAsChat(body []byte) (*request, *Error) {
	var m struct {
		sampling
		Model     string `json:"model"`
		MaxTokens *int   `json:"max_output_tokens"`
		Parallel  *bool  `json:"parallel_tool_calls"`
		Previous  string `json:"previous_response_id"`
		RequestID string `json:"request_id"`
		Stream    bool   `json:"stream"`
	}
	if err := f.decode(body, &m); err != nil {
		return nil, err
	}
	fields := gjson.ParseBytes(body)
	if !fields.Get("input").Exists() {
		return nil, f.malformed("input", "Field required")
	}
	if fields.Get("background").Bool() {
		err := f.Failure(http.StatusBadRequest, "This engine stores no responses, and so has no background mode.").about("background")
		err.kind = "invalid_request_error"
		return nil, err
	}
	if m.Previous != "" {
		err := f.Failure(http.StatusNotFound, "Response with id '"+m.Previous+"' not found.").about("response_id")
		err.kind = "invalid_request_error"
		return nil, err
	}
	r := &request{sampling: m.sampling, Model: m.Model, MaxTokens: m.MaxTokens, RequestID: m.RequestID, Stream: m.Stream}
	r.readTemplateOptions(fields)
	if instructions := fields.Get("instructions").Str; instructions != "" {
		r.say("system", instructions)
	}
	for _, item := range fields.Get("input").Array() {
		switch item.Get("type").Str {
		case "function_call":
			if len(r.Messages) == 0 || r.Messages[len(r.Messages)-1].Role != "assistant" {
				r.say("assistant", "")
			}
			turn := &r.Messages[len(r.Messages)-1]
			turn.Calls = append(turn.Calls, tool{function{Name: item.Get("name").Str, Arguments: item.Get("arguments").Str}})
		case "function_call_output":
			r.say("tool", lines(item.Get("output")))
		case "reasoning":
		default:
			r.say(cmp.Or(item.Get("role").Str, "user"), item.Str+lines(item.Get("content")))
		}
	}
	for _, t := range fields.Get(`tools.#(type=="function")#`).Array() {
		r.offer(t, t.Get("parameters").Raw)
	}
	r.ToolChoice, r.Parallel = toolChoice{mode: fields.Get("tool_choice").Str, name: fields.Get("tool_choice.name").Str}, m.Parallel
	r.Structured.JSON, r.Structured.Object = json.RawMessage(fields.Get("text.format.schema").Raw), fields.Get("text.format.type").Str == "json_object"
	if r.ReasoningEffort = fields.Get("reasoning.effort").Str; fields.Get("truncation").Str == "auto" {
		r.Truncate = new(-1)
	}
	return r, nil
}

// echoed has the members that a response repeats from its request, each with its default.
var echoed = [][2]string{
	{"instructions", "null"}, {"metadata", "null"}, {"parallel_tool_calls", "true"}, {"temperature", "1.0"}, {"top_p", "1.0"},
	{"tool_choice", `"auto"`}, {"tools", "[]"}, {"background", "false"}, {"max_tool_calls", "null"}, {"previous_response_id", "null"},
	{"prompt", "null"}, {"reasoning", "null"}, {"service_tier", `"auto"`}, {"text", "null"}, {"top_logprobs", "null"},
	{"truncation", `"disabled"`}, {"user", "null"}, {"presence_penalty", "0.0"}, {"frequency_penalty", "0.0"},
	{"ec_transfer_params", "null"}, {"input_messages", "null"}, {"output_messages", "null"},
}

// responsesDialect writes the replies of the Responses API.
type responsesDialect struct {
	*dialectReply
	sequence int
}

func (r *responsesDialect) event(name, format string, args ...any) {
	r.events = fmt.Appendf(r.events, "event: response.%s\ndata: {%s,\"sequence_number\":%d,\"type\":\"response.%[1]s\"}\n\n", name, fmt.Sprintf(format, args...), r.sequence)
	r.sequence++
}

func (r *responsesDialect) begin() {
	response := r.response("in_progress", nil, "null")
	r.event("created", `"response":%s`, response)
	r.event("in_progress", `"response":%s`, response)
}

func (r *responsesDialect) firstOutput() {}

// itemNames has the prefix of an item's id, and the name of its text in events.
var itemNames = map[place]struct{ prefix, text string }{
	inReasoning: {"rs", "reasoning_text"}, inText: {"msg", "output_text"}, inArguments: {"fc", "function_call_arguments"},
}

func (r *responsesDialect) itemID(index int, p *part) string {
	return fmt.Sprintf("%s_%s%d", itemNames[p.kind].prefix, r.nonce, index)
}

// within returns the members by which an event names its item, and the part of that.
func (r *responsesDialect) within(index int, p *part) string {
	members := fmt.Sprintf(`"item_id":%q,"output_index":%d`, r.itemID(index, p), index)
	if p.kind != inArguments {
		members += `,"content_index":0`
	}
	return members
}

func (r *responsesDialect) open(index int, p *part) {
	r.event("output_item.added", `"item":%s,"output_index":%d`, r.item(index, p, "in_progress"), index)
	if p.kind != inArguments {
		r.event("content_part.added", `%s,"part":%s`, r.within(index, p), contentPart(p, ""))
	}
}

func (r *responsesDialect) extend(index int, p *part, text string) {
	r.event(itemNames[p.kind].text+".delta", `%s,"delta":%s%s`, r.within(index, p), marshal(text), noLogprobs(p))
}

func (r *responsesDialect) close(index int, p *part) {
	if text := p.text.String(); p.kind == inArguments {
		r.event("function_call_arguments.done", `%s,"arguments":%s,"name":%s`, r.within(index, p), marshal(text), marshal(p.name))
	} else {
		r.event(itemNames[p.kind].text+".done", `%s,"text":%s%s`, r.within(index, p), marshal(text), noLogprobs(p))
		r.event("content_part.done", `%s,"part":%s`, r.within(index, p), contentPart(p, text))
	}
	r.event("output_item.done", `"item":%s,"output_index":%d`, r.item(index, p, "completed"), index)
}

// end sends response.completed whatever the status is, as vLLM 0.32 does.
func (r *responsesDialect) end() { r.event("completed", `"response":%s`, r.whole(r.parsers[0].parts)) }

func (r *responsesDialect) fail(err *Error) {
	r.events = fmt.Appendf(r.events, "event: error\ndata: %s\n\n", err.Body())
}

func (r *responsesDialect) whole(parts []*part) []byte {
	status := map[engine.Finish]string{engine.Stopped: "completed", engine.Length: "incomplete", engine.Aborted: "cancelled"}[r.results[0].Finish]
	prompt, output := len(r.Requests[0].Prompt), r.generated[0]
	cached, created := r.cacheTokens()
	return r.response(status, parts, fmt.Sprintf(`{"input_tokens":%d,"input_tokens_details":{"cached_tokens":%d,"cache_write_tokens":%d,`+
		`"input_tokens_per_turn":[],"cached_tokens_per_turn":[]},"output_tokens":%d,"output_tokens_details":{"reasoning_tokens":%d,`+
		`"tool_output_tokens":0,"output_tokens_per_turn":[],"tool_output_tokens_per_turn":[]},"total_tokens":%d}`,
		prompt, cached, created, output, r.parsers[0].reasoningTokens, prompt+output))
}

func (r *responsesDialect) response(status string, parts []*part, usage string) []byte {
	items, details := make([]string, len(parts)), "null"
	for i, p := range parts {
		items[i] = r.item(i, p, "completed")
	}
	if status == "incomplete" {
		details = `{"reason":"max_output_tokens"}`
	}
	b := fmt.Appendf(nil, `{"id":%s,"created_at":%d,"incomplete_details":%s,"model":%s,"object":"response","output":[%s],"max_output_tokens":%d,"status":%q,"usage":%s`,
		marshal(r.id), r.created, details, marshal(r.frontend.Names[0]), strings.Join(items, ","), r.Requests[0].MaxTokens, status, usage)
	var ticket *Ticket
	if !r.Stream {
		ticket = r.issued()
	}
	b = fmt.Appendf(b, `,"kv_transfer_params":%s`, marshal(ticket))
	for _, member := range echoed {
		b = fmt.Appendf(b, `,%q:%s`, member[0], cmp.Or(gjson.GetBytes(r.body, member[0]+"|@ugly").Raw, member[1]))
	}
	return append(b, '}')
}

func (r *responsesDialect) item(index int, p *part, status string) string {
	head, text, content := fmt.Sprintf(`{"id":%q,"status":%q`, r.itemID(index, p), status), "", ""
	if status == "completed" {
		text = p.text.String()
		content = contentPart(p, text)
	}
	switch p.kind {
	case inReasoning:
		return fmt.Sprintf(`%s,"type":"reasoning","summary":[],"content":[%s],"encrypted_content":null}`, head, content)
	case inArguments:
		return fmt.Sprintf(`%s,"type":"function_call","call_id":%q,"name":%s,"arguments":%s,"async":null,"caller":null,"namespace":null}`,
			head, p.id, marshal(p.name), marshal(text))
	}
	return fmt.Sprintf(`%s,"type":"message","role":"assistant","content":[%s],"phase":null}`, head, content)
}

func contentPart(p *part, text string) string {
	if p.kind == inReasoning {
		return fmt.Sprintf(`{"text":%s,"type":"reasoning_text"}`, marshal(text))
	}
	return fmt.Sprintf(`{"annotations":[],"text":%s,"type":"output_text","logprobs":[]}`, marshal(text))
}

func noLogprobs(p *part) string {
	if p.kind == inText {
		return `,"logprobs":[]`
	}
	return ""
}
