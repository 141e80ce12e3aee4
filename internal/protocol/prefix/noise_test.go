package prefix

import (
	"os"
	"slices"
	"strings"
	"testing"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/jsonedit"
)

// edits.json has one conversation for each route, and pairs of an old and a new text. Its noise leaves
// vLLM's prompt as it is and its changes do not, which TestVLLMRendersWhatTheIndexCounts shows.
func TestNoiseLeavesAChainAsItIs(t *testing.T) {
	edits, err := os.ReadFile("testdata/edits.json")
	if err != nil {
		t.Fatal(err)
	}
	var sums []uint64
	for path, c := range jsonedit.Value(edits).Members() {
		route, _, _ := protocol.FindRoute(path)
		request := string(c.Get("request"))
		plain := Read("m", route.Dialect, parse(t, request)).Sum()
		sums = append(sums, plain)
		for kind, same := range map[string]bool{"noise": true, "changes": false} {
			for name, edit := range c.Get(kind).Members() {
				pair := slices.Collect(edit.Elements())
				edited := strings.ReplaceAll(request, pair[0].Text(), pair[1].Text())
				if edited == request || (Read("m", route.Dialect, parse(t, edited)).Sum() == plain) != same {
					t.Errorf("%s: %s is not taken for %s", path, name, kind)
				}
			}
		}
	}
	if len(sums) != 3 || len(slices.Compact(sums)) != 1 {
		t.Errorf("the dialects' chains are %x", sums)
	}
}

// These depend on the engine or the template, or need a model that sees.
func TestWhatATestModelCannotShow(t *testing.T) {
	const (
		hi      = `{"role":"user","content":"Hi"}`
		f       = `{"type":"function","name":"f","parameters":{"type":"object"}}`
		waits   = `{"type":"function","name":"g","defer_loading":true}`
		billing = `x-anthropic-billing-header: cc_version=2.1.101.e51; cch=`
	)
	says := func(field, part string) string { return `"` + field + `":[{"role":"user","content":[` + part + `]}]` }
	picture := says("messages", `{"type":"image_url","image_url":{"url":"data:image/png;base64,A/A="}}`)
	type request struct {
		dialect protocol.Dialect
		members string
	}
	// The requests of a group share a chain, and no two groups do.
	groups := map[string][]request{
		"a greeting": {
			{chat, `"messages":[` + hi + `]`}, {chat, `"reasoning_effort":"none","messages":[` + hi + `]`}, {responses, `"input":"Hi","reasoning":{"summary":"auto"}`},
			{messages, `"thinking":{"type":"disabled"},"system":"` + billing + `00000;","messages":[` + hi + `]`},
		},
		"low effort": {
			{chat, `"reasoning_effort":"low","messages":[` + hi + `]`}, {responses, `"input":"Hi","reasoning":{"effort":"low"}`},
			{messages, `"output_config":{"effort":"low"},"thinking":{"type":"adaptive"},"messages":[` + hi + `]`},
		},
		"high effort": {{responses, `"input":"Hi","reasoning":{"effort":"high"}`}},
		"a system prompt": {
			{chat, `"messages":[{"role":"developer","content":"Let a=1; go."}]`}, {messages, `"messages":[{"role":"system","content":"Let a=1; go."}]`},
			{messages, `"system":"` + billing + `11111;Let a=1; go."`}, {messages, `"system":[{"type":"text","text":"` + billing + `22222; Let a=1; go."}]`},
		},
		"a user who quotes a header": {{messages, says("messages", `{"type":"text","text":"`+billing+`11111;"}`)}},
		"or another":                 {{messages, says("messages", `{"type":"text","text":"`+billing+`22222;"}`)}},
		"reasoning": {
			{chat, `"messages":[` + hi + `,{"role":"assistant","content":"Yes.","reasoning":"Hm."}]`},
			{messages, `"messages":[` + hi + `,{"role":"assistant","content":[{"type":"thinking","thinking":"So.","signature":"s"},{"type":"text","text":"Yes."}]}]`},
			{responses, `"input":[` + hi + `,{"type":"reasoning","encrypted_content":"e","content":[{"type":"reasoning_text","text":"Ah."}]},{"role":"assistant","content":"Yes."}]`},
		},
		"a tool": {
			{responses, `"tools":[` + f + `]`}, {responses, `"tools":[` + waits + `,` + f + `]`},
			{responses, `"input":[{"type":"additional_tools","id":"at_1","role":"developer","tools":[` + f + `]}]`},
			{chat, `"tools":[{"type":"function","function":{"name":"f","strict":true,"parameters":{"type":"object"}}},{"function":{"name":"g"},"defer_loading":true}]`},
			{messages, `"tools":[{"type":"web_search_20250305","name":"web_search"},{"name":"f","description":"","input_schema":{}}]`},
		},
		"a namespace": {
			{responses, `"tools":[{"type":"namespace","name":"n","tools":[` + f + `]}],"input":[{"type":"function_call","namespace":"n","name":"f","arguments":""}]`},
			{messages, `"tools":[{"name":"n__f","input_schema":{}}],"messages":[{"role":"assistant","content":[{"type":"tool_use","name":"n__f","input":{}}]}]`},
		},
		"a custom call": {
			{responses, `"input":[{"type":"custom_tool_call","name":"f","input":"é\n"},{"type":"custom_tool_call_output","output":"ok"}]`},
			{chat, `"messages":[{"role":"assistant","tool_calls":[{"function":{"name":"f","arguments":"{\"input\": \"é\\n\"}"}}]},{"role":"tool","content":"ok"}]`},
		},
		"a search that finds nothing": {{responses, `"input":[{"type":"tool_search_output","tools":[]}]`}, {chat, `"messages":[{"role":"tool","content":""}]`}},
		"one that loads a tool":       {{responses, `"input":[{"type":"tool_search_output","tools":[` + waits + `]}]`}},
		"a reference": {
			{messages, says("messages", `{"type":"tool_result","content":[{"type":"tool_reference","tool_name":"g"}]}`)},
			{chat, `"messages":[{"role":"tool","content":[{"type":"tool_reference","name":"g"}]}]`},
		},
		"a picture": {
			{chat, picture}, {chat, strings.Replace(picture, `"type"`, `"cache_control":{"type":"ephemeral"},"uuid":null,"type"`, 1)},
			{messages, says("messages", `{"type":"image","source":{"type":"base64","media_type":"image/png","data":"A\/A=","cache_control":{}}}`)},
			{responses, says("input", `{"type":"input_image","detail":"auto","file_id":null,"image_url":"data:image/png;base64,A/A="}`)},
		},
		"a picture that vLLM knows by its id": {
			{chat, strings.Replace(picture, `"type"`, `"uuid":"1","type"`, 1)}, {chat, says("messages", `{"type":"image_url","image_url":null,"uuid":"1"}`)},
		},
		"a sound":       {{chat, says("messages", `{"type":"input_audio","input_audio":{"data":"AA","format":"wav"}}`)}},
		"another sound": {{chat, says("messages", `{"type":"input_audio","input_audio":{"data":"BB","format":"wav"}}`)}},
	}
	owners := map[uint64]string{}
	for name, group := range groups {
		for i, r := range group {
			sum := Read("m", r.dialect, parse(t, "{"+r.members+"}")).Sum()
			if owner, known := owners[sum]; known && owner != name || !known && i > 0 {
				t.Errorf("%s: %s has the chain of %q", name, r.members, owner)
			}
			owners[sum] = name
		}
	}
}

func TestDeepArgumentsTakeNoMemoryForTheirDepth(t *testing.T) {
	allocations := func(depth int) float64 {
		arguments := jsonedit.Value(strings.Repeat("[", depth))
		return testing.AllocsPerRun(10, func() { digest(arguments) })
	}
	if deep, deeper := allocations(1000), allocations(1<<20); deeper > deep {
		t.Errorf("%v allocations, and %v for a thousandth of the depth", deeper, deep)
	}
}
