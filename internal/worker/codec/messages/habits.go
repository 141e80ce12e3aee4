package messages

import "flotilla/internal/protocol/jsonedit"

const (
	question  = `{"role":"user","content":"Hi"}`
	use       = `{"type":"tool_use","id":"abcdefghi","name":"f","input":{"a":"é","b":[1,2]}}` // Mistral's ids have nine characters
	tools     = `"tools":[{"name":"f","description":"Does.","input_schema":{"type":"object","properties":{"a":{"type":"string"}}}},{"name":"g","input_schema":{"properties":{}}}]`
	deferred  = `"tools":[{"name":"f","input_schema":{"type":"object"}},{"name":"g","description":"Waits.","input_schema":{"type":"object"},"defer_loading":true}]`
	reference = `{"type":"tool_reference","tool_name":"g"}`
	texts     = `{"type":"text","text":"One"},{"type":"text","text":"two"}`
	image     = `{"type":"image","source":{"type":"base64","media_type":"image/png","data":"iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg=="}}`
)

// SampleChat is the `messages` of a sample that needs no history.
const SampleChat = `"messages":[` + question + `]`

// The habits in which the engines' releases are known to differ. Each has one way that a converter knows.
var (
	Texts  = &Habit{Name: "text blocks", Sample: `{"messages":[{"role":"user","content":[` + texts + `]}]}`}
	System = &Habit{Name: "a system prompt", Sample: `{"system":[{"type":"text","text":"x-anthropic-billing-header: cch=1a2b3;"},` + texts + `],` + SampleChat + `}`}
	Tools  = &Habit{Name: "tools", Sample: `{` + tools + `,"messages":[` + question + `,{"role":"assistant","content":[` + texts + `,` + use + `,{"type":"text","text":"\n"}]},` +
		`{"role":"user","content":[{"type":"tool_result","tool_use_id":"abcdefghi","content":[` + texts + `]}]}]}`}
	noTools       = &Habit{Name: "an empty list of tools", Sample: `{"tools":[],` + SampleChat + `}`}
	deferredTools = &Habit{Name: "deferred tools", Sample: `{` + deferred + `,` + SampleChat + `}`}
	// turnEffort is ignored, as far as is known. SGLang would read it only beside a deferred tool.
	turnEffort = &Habit{Name: "an effort in a system message", Sample: `{` + deferred + `,"messages":[` + question + `,{"role":"system","content":"Go on.","output_config":{"effort":"low"}}]}`}
	Thoughts   = &Habit{Name: "thinking blocks", Sample: `{"messages":[` + question + `,{"role":"assistant","content":[{"type":"thinking","thinking":"Let me see.","signature":"s"},` + use + `]},` +
		`{"role":"user","content":[{"type":"tool_result","tool_use_id":"abcdefghi","content":"Done."}]}]}`}
	ResultImages = &Habit{Name: "images in a tool's result", Sample: `{"messages":[` + question + `,{"role":"assistant","content":[` + use + `]},` +
		`{"role":"user","content":[{"type":"tool_result","tool_use_id":"abcdefghi","content":[` + image + `]}]}]}`}
)

// NewLateSystem returns the habit of system messages that are not the first, which coding agents use for reminders.
func NewLateSystem(otherWays int) *Habit {
	return &Habit{Name: "system messages after the first", OtherWays: otherWays, Sample: `{"system":"Be brief.","messages":[` + question + `,{"role":"system","content":[` + texts + `]}]}`}
}

// NewReferences returns the habit of the results with which a search loads a deferred tool.
func NewReferences(otherWays int) *Habit {
	search := func(content string) string {
		return `{"role":"assistant","content":[` + use + `]},{"role":"user","content":[{"type":"tool_result","tool_use_id":"abcdefghi","content":[` + content + `]}]}`
	}
	return &Habit{Name: "references to tools", OtherWays: otherWays, Sample: jsonedit.Value(`{` + deferred + `,"messages":[` + question + `,` + search(reference) + `,` + search(texts+`,`+reference) + `]}`)}
}
