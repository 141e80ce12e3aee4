package responses

import (
	"strings"
	"testing"

	"flotilla/internal/protocol/jsonedit"
)

func TestOnlyWhatIsKnownIsRead(t *testing.T) {
	const space = `{"type":"namespace","name":"n","description":"","tools":[]}`
	// Each is given with a part of its error, if it has one.
	for members, want := range map[string]string{
		`"own":1,"previous_response_id":null,"background":false,"metadata":{"a":"b"}`:                                      "",
		`"input":[{"type":"function_call","call_id":"1","name":"f","arguments":"","id":null,"status":null,"caller":null}]`: "",
		`"store":true`:                                    "stores",
		`"store":null`:                                    "stores",
		`"background":true`:                               "background",
		`"previous_response_id":"resp_1"`:                 "previous_response_id",
		`"request_id":"mine"`:                             "request_id",
		`"type":"x"`:                                      "type",
		`"include":["message.output_text.logprobs"]`:      "include",
		`"metadata":{"a":1}`:                              "metadata",
		`"max_output_tokens":0`:                           "max_output_tokens",
		`"reasoning":{"effort":"all"}`:                    "effort",
		`"input":null`:                                    "input",
		`"input":["hi"]`:                                  "input",
		`"input":[{"type":"item_reference"}]`:             "item_reference",
		`"input":[{"type":1,"role":"user","content":""}]`: "type",
		`"input":[{"role":"tool","content":"x"}]`:         "role",
		`"input":[{"role":"user","content":[{"type":"input_image","file_id":"f"}]}]`:                                                                 "file_id",
		`"tools":[{"type":"function","name":"f"}],"input":[{"type":"additional_tools","role":"developer","tools":[{"type":"function","name":"f"}]}]`: "two tools",
		`"tools":[` + space + `],"input":[{"type":"additional_tools","role":"developer","tools":[` + space + `]}]`:                                   "two namespaces",
		`"tools":null`:                          "tools",
		`"tools":[{"type":"code_interpreter"}]`: "code_interpreter",
		`"tools":[{"type":"function","name":"f"},{"type":"custom","name":"f"}]`:           "two tools",
		`"tool_choice":{"type":"allowed_tools","mode":"auto","tools":[]}`:                 "allowed_tools",
		`"text":{"format":{"type":"json_schema","json_schema":{"name":"n","schema":{}}}}`: "json_schema",
	} {
		body, err := jsonedit.Parse([]byte(`{"input":"hi","store":false,` + members + `}`))
		if err != nil {
			t.Fatal(err)
		}
		if _, err := Read(body, true, "own"); (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) || body.Edited() {
			t.Errorf("%s: got %v, want %q", members, err, want)
		}
	}
}
