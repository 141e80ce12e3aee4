package api

import (
	"cmp"
	"encoding/json"
	"slices"

	"github.com/tidwall/gjson"

	"flotilla/worker/sim/internal/model"
)

// wishes is the part of a request that asks for reasoning, calls or a grammar.
type wishes struct {
	ReasoningEffort string `json:"reasoning_effort"`
	ThinkingBudget  *int   `json:"thinking_token_budget"`
	TemplateOptions struct {
		Thinking *bool `json:"enable_thinking"`
	} `json:"chat_template_kwargs"`

	ToolChoice toolChoice `json:"tool_choice"`
	Parallel   *bool      `json:"parallel_tool_calls"`

	Format struct {
		Type   string     `json:"type"`
		Schema *holdsJSON `json:"json_schema"`
	} `json:"response_format"`
	Structured struct {
		JSON   json.RawMessage `json:"json"` // a schema, or a string that holds one
		Object bool            `json:"json_object"`
	} `json:"structured_outputs"`
}

type holdsJSON struct {
	Schema json.RawMessage `json:"schema"`
}

// function is a tool on offer, or a call in an earlier message.
type function struct {
	Name        string          `json:"name"`
	Description string          `json:"description"`
	Parameters  json.RawMessage `json:"parameters"`
	Arguments   string          `json:"arguments"`
}

type tool struct {
	Function function `json:"function"`
}

// toolChoice has a mode, which is auto, none or required, or else the name of a tool.
type toolChoice struct {
	mode, name string
}

func (c *toolChoice) UnmarshalJSON(data []byte) error {
	if data[0] != '{' {
		return json.Unmarshal(data, &c.mode)
	}
	var named tool
	err := json.Unmarshal(data, &named)
	c.name = named.Function.Name
	return err
}

// anyObject stands for the schema of a request that only asks for JSON.
const anyObject = `{"properties":{"answer":{"type":"string"},"notes":{"type":"array","items":{"type":"string"}}}}`

// task returns what the model is to write.
func (f *Frontend) task(r *request, chat bool) (task model.Task, err *Error) {
	switch schema := gjson.ParseBytes(r.Structured.JSON); {
	case r.Format.Type == "json_schema" && r.Format.Schema == nil:
		return task, f.invalid("When response_format type is 'json_schema', the 'json_schema' field must be provided. (parameter=response_format)").about("response_format")
	case r.Format.Type == "json_schema":
		task.Schema = cmp.Or(string(r.Format.Schema.Schema), anyObject)
	case r.Format.Type == "json_object", r.Structured.Object:
		task.Schema = anyObject
	default:
		task.Schema = schema.String()
	}
	if !chat {
		return task, nil
	}
	task.Thinks = valueOr(r.TemplateOptions.Thinking, r.ThinkingBudget != nil || r.ReasoningEffort != "" && r.ReasoningEffort != "none")

	choice := r.ToolChoice
	task.Forced, task.Parallel = choice.mode == "required" || choice.name != "", valueOr(r.Parallel, true)
	for _, t := range r.Tools {
		if choice.name == "" || choice.name == t.Function.Name {
			task.Calls = append(task.Calls, model.Tool{Name: t.Function.Name, Schema: string(t.Function.Parameters)})
		}
	}
	hasResults := len(r.Messages) > 0 && r.Messages[len(r.Messages)-1].Role == "tool"
	switch {
	case task.Forced && len(r.Tools) == 0:
		return task, f.invalid("When using `tool_choice`, `tools` must be set. (parameter=tool_choice)").about("tool_choice")
	case task.Forced && len(task.Calls) == 0:
		return task, f.invalid("The tool specified in `tool_choice` does not match any of the specified `tools` (parameter=tool_choice)").about("tool_choice")
	case !task.Forced && (choice.mode == "none" || hasResults || task.Schema != ""):
		task.Calls = nil
	}
	return task, nil
}

// turns returns the messages as the chat template has them, with the tools in the first and the calls in their own.
func (c *conversation) turns(systemPrompt string) []model.Message {
	turns := make([]model.Message, len(c.Messages))
	for i, m := range c.Messages {
		turns[i] = model.Message{Role: m.Role, Text: m.Content.text}
		for _, call := range m.Calls {
			turns[i].Text += model.CallHead + call.Function.Name + model.CallMiddle + canonical(call.Function.Arguments) + model.CallTail
		}
	}
	if turns[0].Role != "system" && (systemPrompt != "" || len(c.Tools) > 0) {
		turns = slices.Insert(turns, 0, model.Message{Role: "system", Text: systemPrompt})
	}
	for _, t := range c.Tools {
		turns[0].Text += "\nTool " + t.Function.Name + ": " + t.Function.Description + canonical(string(t.Function.Parameters))
	}
	return turns
}

// canonical writes equal JSON alike, as a template does that has parsed it.
func canonical(text string) string { return string(marshal(gjson.Parse(text).Value())) }
