package demo

import (
	"encoding/json"
	"fmt"
)

// errand is a kind of streamed request.
type errand struct {
	path string
	// members are those of the body, with a verb for the conversation.
	members string
}

const (
	voyageSchema = `{"type":"object","properties":{"flagship":{"type":"string"},"legs":{"type":"array","minItems":2,"items":{"type":"object",` +
		`"properties":{"port":{"type":"string"},"days":{"type":"integer","minimum":1,"maximum":20}}}},"log":{"type":"string"}}}`
	voyageTool = `"name":"plan_voyage","description":"Files the plan of a voyage."`

	chatMembers = `"messages":%s,"stream_options":{"include_usage":true},`
	chatTools   = chatMembers + `"tools":[{"type":"function","function":{` + voyageTool + `,"parameters":` + voyageSchema + `}}],`
)

// prose asks for an answer of exactly this length.
func prose(tokens int) errand {
	return errand{chatPath, chatMembers + fmt.Sprintf(`"max_tokens":%d,"ignore_eos":true`, tokens)}
}

// toolCall and agentErrands are for simulated engines, since a real demo's model may know no tools.
var (
	toolCall     = errand{chatPath, chatTools + `"reasoning_effort":"low"`}
	agentErrands = []errand{
		toolCall,
		{chatPath, chatTools + `"tool_choice":"required","presence_penalty":1.5`},
		{chatPath, chatMembers + `"response_format":{"type":"json_schema","json_schema":{"name":"voyage","schema":` + voyageSchema + `}}`},
		{"/v1/messages", `"messages":%s,"max_tokens":500,"tools":[{` + voyageTool + `,"input_schema":` + voyageSchema + `}]`},
		{"/v1/responses", `"input":%s,"store":false,"tools":[{"type":"function",` + voyageTool + `,"parameters":` + voyageSchema + `}]`},
	}
)

func (e errand) body(model string, conversation []message) []byte {
	name, _ := json.Marshal(model) // neither can fail
	turns, _ := json.Marshal(conversation)
	return fmt.Appendf(nil, `{"model":%s,"stream":true,`+e.members+`}`, name, turns)
}
