package e2e

import (
	"encoding/json"
	"fmt"
	"strings"
)

// requestKind is a kind of request whose answer a longer prompt alone cannot continue.
type requestKind struct {
	name, path string
	fields     string // of which %s is the prompt
}

const (
	noteSchema = `{"type":"object","properties":{"path":{"type":"string"},"mode":{"type":"integer"}},"required":["path","mode"]}`
	citySchema = `{"type":"object","properties":{"city":{"type":"string"}},"required":["city"]}`
	tripSchema = `{"type":"object","properties":{"stops":{"type":"array","items":{"$ref":"#/$defs/stop"}},"by":{"enum":["sea","air"]}},` +
		`"required":["stops","by"],"$defs":{"stop":` + citySchema + `}}`

	userTurn     = `"messages":[{"role":"user","content":%s}],`
	twoFunctions = `"tools":[{"type":"function","function":{"name":"write_note","parameters":` + noteSchema + `}},` +
		`{"type":"function","function":{"name":"get_weather","parameters":` + citySchema + `}}]`
)

var requestKinds = []requestKind{
	{"tools", chatPath, userTurn + twoFunctions + `,"reasoning_effort":"low","temperature":0`},
	{"required tool", chatPath, userTurn + twoFunctions + `,"tool_choice":"required","temperature":0`},
	{"nested schema", chatPath, userTurn + `"response_format":{"type":"json_schema","json_schema":{"name":"trip","schema":` + tripSchema + `}},"temperature":0`},
	{"messages", messagesPath, userTurn + `"model":"flotilla-sim","max_tokens":300,"temperature":0,"output_config":{"effort":"low"},` +
		`"system":[{"type":"text","text":"Be brief."}],` +
		`"tools":[{"name":"write_note","input_schema":` + noteSchema + `},{"name":"get_weather","input_schema":` + citySchema + `}]`},
	{"responses", responsesPath, `"input":%s,"temperature":0,"reasoning":{"effort":"low"},` +
		`"tools":[{"type":"function","name":"write_note","parameters":` + noteSchema + `},{"type":"function","name":"get_weather","parameters":` + citySchema + `}]`},
	{"penalty", chatPath, userTurn + `"presence_penalty":1.5,"max_tokens":70,"ignore_eos":true,"temperature":0`},
	{"seed", chatPath, userTurn + twoFunctions + `,"parallel_tool_calls":false,"temperature":0.8,"seed":7`},
}

func (k requestKind) body(prompt string, streamed bool, fields ...string) string {
	if streamed && k.path == chatPath {
		fields = append(fields, withUsage)
	} else if streamed {
		fields = append(fields, `"stream":true`)
	}
	quoted, _ := json.Marshal(prompt) // a string always encodes
	return "{" + strings.Join(append([]string{fmt.Sprintf(k.fields, quoted)}, fields...), ",") + "}"
}

// wholePaths has, for each route, what a reply that is not streamed says. Ids and cache figures are left out.
var wholePaths = map[string]string{
	chatPath:      "[choices.#.[message.reasoning,message.content,message.tool_calls.#.function,finish_reason],usage.prompt_tokens,usage.completion_tokens]",
	messagesPath:  "[content.#.[type,thinking,text,name,input.@ugly],stop_reason,usage.output_tokens]",
	responsesPath: "[output.#.[type,content.#.text,name,arguments],status,usage.input_tokens,usage.output_tokens]",
}

// account is all of a reply to a requestKind that a fault must leave as it is.
func (r reply) account(path string) string {
	reasoning := r.get("[usage.completion_tokens_details,usage.output_tokens_details,response.usage.output_tokens_details].#.reasoning_tokens|0")
	if !r.streamed() {
		return r.get(wholePaths[path]).Raw + reasoning.Raw
	}
	said, err := r.accumulate(path)
	return fmt.Sprintf("%#v, error %v, %d roles, %d ends%s%d", said, err, strings.Count(r.body, `"delta":{"role"`),
		strings.Count(r.body, "data: [DONE]\n\n"), ofReasoning, reasoning.Int())
}

const ofReasoning = ", tokens of reasoning: "

// begins reports whether a broken stream holds a start of the whole one.
func (r reply) begins(path string, whole reply) bool {
	got, _ := r.accumulate(path) // which has no end
	want, _ := whole.accumulate(path)
	return strings.HasPrefix(want.reasoning, got.reasoning) && strings.HasPrefix(want.text, got.text) &&
		strings.HasPrefix(want.calls, strings.TrimSuffix(got.calls, "\n"))
}
