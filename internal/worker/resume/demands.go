package resume

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/worker/answer"
	"flotilla/internal/worker/engine"
	"flotilla/internal/worker/limit"
)

// demands is what a request asks of its answer's form. An engine's grammar sees to that in an uncut answer.
type demands struct {
	engine.Constraint
	tools      jsonedit.Value
	needsCall  bool
	tool       string // the one that must be called, if the request names it
	singleCall bool
	// sawCall says that the engine's own stream has had a call.
	sawCall bool
}

func readDemands(request limit.Request) demands {
	body := request.Body
	choice, format := body.Get("tool_choice"), body.Get("response_format")
	d := demands{tools: body.Get("tools"), tool: choice.Get("function").Get("name").Text(), singleCall: body.Get("parallel_tool_calls") == jsonedit.False}
	d.needsCall = d.tool != "" || choice.Text() == "required"
	if own := request.Traits.Constraint; own != nil {
		d.Constraint = own(body)
	}
	switch format.Get("type").Text() {
	case "json_object":
		d.Schema = "true"
	case "json_schema":
		if d.Schema = format.Get("json_schema").Get("schema"); !d.Schema.IsSet() {
			d.Schema = "true"
		}
	}
	return d
}

// check returns an *UnsafeError if a finished answer is not what was asked for.
func (d demands) check(whole answer.Answer) error {
	switch calls := len(whole.Calls); {
	case calls == 0 && d.needsCall:
		return unsafe("it ended without the tool call that was asked for")
	case calls > 1 && d.singleCall:
		return unsafe("it ended with %d tool calls where one was asked for", calls)
	case calls == 0 && d.Schema != "" && !fitsSchema(whole.Text, d.Schema):
		return unsafe("its text does not fit the schema")
	case calls == 0 && d.Pattern != "" && !fitsPattern(whole.Text, d.Pattern):
		return unsafe("its text does not fit the pattern")
	}
	for _, call := range whole.Calls {
		if d.tool != "" && call.Name != d.tool {
			return unsafe("it calls another tool than was asked for")
		}
		if !fitsSchema(cmp.Or(strings.TrimSpace(call.Arguments), "{}"), d.schemaOf(call.Name)) {
			return unsafe("the arguments of its call to `%.100s` are unfinished or do not fit the tool", call.Name)
		}
	}
	return nil
}

// schemaOf returns the schema that a tool's arguments are held to. A model that is free to
// call a tool may get them wrong in an uncut answer too, and they then need only be JSON.
func (d demands) schemaOf(name string) jsonedit.Value {
	for tool := range d.tools.Elements() {
		function := tool.Get("function")
		binds := function.Get("strict") == jsonedit.True || d.needsCall && function.Get("strict") != jsonedit.False
		if function.Get("name").Text() == name && binds && function.Get("parameters").IsSet() {
			return function.Get("parameters")
		}
	}
	return "true"
}

// fitsPattern passes any text where the pattern is beyond Go's syntax. A parser may leave white space from after the reasoning.
func fitsPattern(text, pattern string) bool {
	whole, err := regexp.Compile(`^(?:` + pattern + `)$`)
	return err != nil || slices.ContainsFunc([]string{text, strings.TrimSpace(text)}, whole.MatchString)
}
