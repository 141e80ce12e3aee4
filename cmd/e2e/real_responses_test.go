//go:build vllm || sglang || llamacpp

package e2e

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/jsonedit"
	adapters "flotilla/internal/worker/engine"
	"flotilla/internal/worker/engine/known"
)

// agentRequest is what an agent may send. Every engine serves it through chat, but for those that `native` lists.
type agentRequest struct{ name, members, native string }

func agentRequests() []agentRequest {
	const (
		writeFile = `{"type":"function","name":"write_file","description":"Writes.","parameters":{"type":"object","properties":` +
			`{"path":{"type":"string"},"content":{"type":"string"},"mode":{"type":"integer"}}}}`
		weather = `{"type":"function","name":"get_weather","strict":false,"parameters":{"type":"object","properties":{"city":{"type":"string"},"days":{"type":"integer"}}}}`
		tools   = `"tools":[` + writeFile + `,` + weather + `],"parallel_tool_calls":true`
		schema  = `{"type":"object","properties":{"path":{"type":"string"},"content":{"type":"string"},"mode":{"type":"integer"}},"required":["path","content","mode"],"additionalProperties":false}`
		user    = `{"role":"user","content":"Take a note."}`
		thought = `{"type":"reasoning","id":"rs_1","summary":[],"content":[{"type":"reasoning_text","text":"Hm."}],"encrypted_content":null}`
		said    = `{"type":"message","role":"assistant","phase":"commentary","content":[{"type":"output_text","text":"Sure."}]}`
		called  = `{"type":"function_call","id":"fc_1","status":"completed","call_id":"c1","name":"write_file","arguments":"{\"path\":\"é\"}"}`
		result  = `{"type":"function_call_output","call_id":"c1","output":"ok"}`
		parts   = `[{"type":"input_text","text":"One."},{"type":"input_text","text":"Two."}]`
		all     = "python-0.32 python-0.36 rust llamacpp sglang"
	)
	// Where it is the prompt that differs, a short answer will do.
	const short, whole = `,"max_output_tokens":4`, `,"max_output_tokens":200`
	input := func(items ...string) string { return tools + short + `,"input":[` + strings.Join(items, ",") + `]` }
	// Codex sends every message in parts, and under its default model name its tools as an item.
	message := func(role, content string) string {
		return `{"type":"message","id":"msg_1","role":"` + role + `","content":` + content + `}`
	}
	const (
		codex = `"tool_choice":"auto","include":["reasoning.encrypted_content"],"prompt_cache_key":"k","client_metadata":{"a":"b"},`
		one   = `[{"type":"input_text","text":"Be brief."}]`
		clock = `{"type":"namespace","name":"clock","description":"Time.","tools":[{"type":"function","name":"wait","strict":false,"parameters":{"type":"object","properties":{}}}]}`
		exec  = `{"type":"custom","name":"exec","description":"Runs.","format":{"type":"grammar","syntax":"lark","definition":"start: /.+/"}}`
	)
	opening := message("developer", one) + "," + message("developer", parts) + "," + message("user", one)
	turn := strings.Replace(thought, `[]`, `[{"type":"summary_text","text":"Hm."}]`, 1) + "," +
		message("assistant", `[{"type":"output_text","text":"Sure.","annotations":[]}]`) + "," + called + "," + result
	codexWith := func(items ...string) string {
		return codex + `"parallel_tool_calls":true,"reasoning":{"summary":"auto"},"input":[` + strings.Join(items, ",") + `],` +
			`"tools":[` + writeFile + `,` + clock + `,` + weather + `,{"type":"web_search","external_web_access":false}]`
	}
	added := func(tools string) string {
		return `{"type":"additional_tools","id":"at_1","role":"developer","tools":[` + tools + `]}`
	}
	codexAdding := func(functions string, items ...string) string {
		return codex + `"parallel_tool_calls":false,"reasoning":{"effort":"low","context":"all_turns"},"text":{"verbosity":"low"}` + short + `,"input":[` +
			added(`{"type":"namespace","name":"functions","description":"","tools":[`+functions+`]},`+clock) + "," + strings.Join(items, ",") + `]`
	}
	const lackAdded = "python-0.32 llamacpp sglang"
	return []agentRequest{
		{"Codex begins", codexWith(opening), "rust"},
		{"Codex goes on", codexWith(opening, turn) + short, "rust"},
		{"Codex changes its instructions", codexWith(opening, turn, message("developer", parts), user) + short, "rust"},
		{"Codex adds tools", codexAdding(exec+","+writeFile, opening, turn), "rust " + lackAdded},
		{"added functions", codexAdding(weather+","+writeFile, opening, turn), lackAdded},
		{"added tools are called", `"tools":[` + weather + `],"input":[` + user + `,` + added(writeFile) + `]`, lackAdded},
		{"an added custom tool is called", `"input":[` + added(`{"type":"custom","name":"write_file"},`+weather) + `,` + user + `]`, "rust " + lackAdded},
		{"an added tool that is there", input(added(weather), user), all},
		{"system messages", input(`{"role":"developer","content":"D"}`, user, said, `{"role":"system","content":`+parts+`}`, said, user) + `,"instructions":"I"`, ""},
		{"an effort of null", tools + short + `,"reasoning":{"effort":null}`, ""},
		{"encrypted reasoning alone", tools + short + `,"include":["reasoning.encrypted_content"]`, "sglang"},
		{"two calls", tools, ""},
		{"no tools", `"tools":[],"tool_choice":"auto","instructions":""` + short, ""},
		{"Codex", input(`{"type":"message","role":"developer","content":`+parts+`}`, `{"type":"message","role":"user","content":`+parts+`}`) +
			`,"instructions":"Be brief.","tool_choice":"auto","reasoning":{"effort":"medium","summary":"auto"},"include":["reasoning.encrypted_content"],` +
			`"prompt_cache_key":"k","text":{"verbosity":"low"},"client_metadata":{"a":"b"}`, ""},
		{"a tool's result", input(user, thought, said, called, result) + whole, ""},
		{"two results, one in parts", input(user, called, strings.ReplaceAll(called, "c1", "c2"), result, `{"type":"function_call_output","call_id":"c2","output":`+parts+`}`), ""},
		{"several texts and thoughts", input(`{"role":"system","content":"S"}`, user, thought, said, said, user, thought, thought, said, user), "sglang"},
		{"a text in parts", input(user, `{"type":"message","role":"assistant","content":`+strings.ReplaceAll(parts, "input_", "output_")+`}`, user), ""},
		{"a text after a call", input(user, called, said, result), "rust sglang"},
		{"a thought alone", input(user, thought, user), ""},
		{"a summary for a thought", input(user, `{"type":"reasoning","summary":[{"type":"summary_text","text":"Hm."}]}`, said, user), "llamacpp"},
		{"a thought without text", input(user, `{"type":"reasoning","summary":[]}`, user), "llamacpp sglang"},
		{"an assistant without a type", input(user, `{"role":"assistant","content":"Sure."}`, user), "llamacpp"},
		{"the same in parts", input(user, `{"role":"assistant","content":[{"type":"output_text","text":"Sure."}]}`, user), "llamacpp python-0.32"},
		{"one call at most", tools + `,"parallel_tool_calls":false`, ""},
		{"a required call", tools + `,"tool_choice":"required"`, ""},
		{"a named call", tools + `,"tool_choice":{"type":"function","name":"write_file"}`, ""},
		{"no call", tools + `,"tool_choice":"none"`, ""},
		{"a strict tool", `"tools":[{"type":"function","name":"write_file","strict":true,"parameters":` + schema + `},` + weather + `]`, ""},
		{"a schema", `"text":{"format":{"type":"json_schema","name":"note","strict":true,"schema":` + schema + `}}`, "llamacpp sglang"},
		{"any JSON", `"text":{"format":{"type":"json_object"}}`, "llamacpp sglang"},
		{"a web search", `"tools":[` + writeFile + `,` + weather + `,{"type":"web_search","external_web_access":false}]` + short, "rust"},
		{"a namespace", input(user, strings.Replace(called, `"name"`, `"namespace":"mcp","name"`, 1), result, user) +
			`,"tools":[` + writeFile + `,` + weather + `,{"type":"namespace","name":"mcp","description":"More.","tools":[` + writeFile + `]}]`, ""},
		{"a named call in a namespace", `"tool_choice":{"type":"function","name":"get_weather"},"max_output_tokens":30,` +
			`"tools":[` + writeFile + `,{"type":"namespace","name":"mcp","description":"More.","tools":[` + weather + `]}]`, "sglang"},
		{"a custom tool", input(user, `{"type":"custom_tool_call","call_id":"c1","name":"write_file","input":"é\n"}`, `{"type":"custom_tool_call_output","call_id":"c1","output":"ok"}`, user) +
			`,"tools":[{"type":"custom","name":"write_file","description":"Writes."},` + weather + `]` + whole, "rust llamacpp sglang"},
		{"a custom tool with a grammar", `"tools":[` + writeFile + `,` + weather + `,{"type":"custom","name":"patch","description":"Edits.","format":{"type":"grammar","syntax":"lark","definition":"start: /.+/"}}]` + short, "rust python-0.32 sglang"},
		{"sampling", tools + `,"temperature":0.5,"top_k":1,"top_p":0.9,"min_p":0.1,"seed":7,"presence_penalty":0.1,"frequency_penalty":0.01` + short, "sglang"},
		{"a stop string", `"stop":["note"]`, ""},
		{"a budget that ends in the text", tools + `,"max_output_tokens":24`, ""},
		{"a budget that ends in a call", tools + `,"max_output_tokens":70`, ""},
		{"a plain history", input(`{"role":"system","content":"S"}`, user, thought, strings.Replace(said, `"phase":"commentary",`, "", 1), called, result) + `,"reasoning":{"effort":"high"}`, ""},
		{"sampling without a seed", tools + short + `,"temperature":0.5,"top_k":1,"top_p":0.9,"min_p":0.1,"presence_penalty":0.1`, ""},
		{"a stop string with tools", tools + short + `,"stop":["never"]`, "llamacpp"},
		{"a stop string in a call", tools + `,"stop":["hello"]`, "llamacpp"},
		{"no effort", tools + short + `,"instructions":"Be brief.","reasoning":{"effort":"none"}`, ""},
		{"a setting that we do not know", tools + `,"novelty":1`, all},
		{"truncation", tools + `,"truncation":"auto"`, all},
	}
}

// ourResponseID matches no engine's ids.
var ourResponseID = regexp.MustCompile(`^resp_[0-9a-f]{24}$`)

// checkResponsesThroughChat requires that an engine with the scripted model makes the same of each request,
// whether it gets it on its own route or, from a worker, as a chat.
func checkResponsesThroughChat(t *testing.T, url string) {
	client, err := adapters.NewClient(url, "")
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	adapter, err := adapters.Detect(t.Context(), client, 0, known.Kinds...)
	if err != nil {
		t.Fatal(err)
	}
	traits := adapter.Traits()
	translate := traits.AsChat[protocol.DialectResponses]
	if expect(t, "chat serves Responses", translate != nil, slices.Contains(traits.Routes, responsesPath)); translate == nil {
		return
	}
	kind := map[string]string{"vllm": fmt.Sprintf("python-%.4s", traits.Version), "vllm-rust": "rust", "llamacpp": "llamacpp", "sglang": "sglang"}[traits.Name]
	r := startRouter(t)
	r.attach("a", url)
	common := fmt.Sprintf(`{"model":%s,"store":false,"input":"Take a note.","max_output_tokens":200,`, get(t, url+"/v1/models").get("data.0.id").Raw)
	for _, c := range agentRequests() {
		t.Run(c.name, func(t *testing.T) {
			request, _ := jsonedit.Parse([]byte(common + c.members + "}"))
			request.DropShadowed()
			chat, err := translate(request)
			if native := slices.Contains(strings.Fields(c.native), kind); native != (err != nil) {
				t.Fatalf("translating gave the error %v", err)
			} else if native {
				return
			}
			switch kind {
			case "llamacpp":
				expectSameCache(t, url, request, chat)
			case "sglang":
				expectSameSaltedCache(t, url, request, chat)
				expect(t, "the temperature", chat.Get("temperature"), cmp.Or(request.Get("temperature"), "0.7"))
				// Its grammar leads a forced call off the script, where rounding picks the tokens. So the answer ends before.
				if choice := request.Get("tool_choice"); choice.IsObject() || choice == `"required"` {
					request.Set("max_output_tokens", "12")
				}
			default:
				expect(t, "the prompt and the sampling", rendered(t, url+chatPath, chat), rendered(t, url+responsesPath, request))
			}
			request.Set("temperature", cmp.Or(request.Get("temperature"), "0"))
			request.Set("stream", jsonedit.True)
			body := string(request.Bytes())
			got, want := r.post(responsesPath, body).ok(t).get("response"), post(t, url+responsesPath, body).ok(t).get("response")
			expect(t, "it went through chat", ourResponseID.MatchString(got.Get("id").Str), true)
			expect(t, "the items", itemsOf(got), itemsOf(want))
			if summary := want.Get("output.0.summary.0.text"); summary.Exists() {
				expect(t, "the summary", got.Get("output.0.summary.0.text").Str, summary.Str)
			}
			again := r.post(responsesPath, body).ok(t).get("response") // which finds the prompt cached, as the engine's own route did
			const cached = "usage.input_tokens_details.cached_tokens"
			expect(t, "the cached tokens", again.Get(cached).Raw, want.Get(cached).Raw)
			const counts = "usage.[input_tokens,output_tokens,total_tokens]"
			expect(t, "the usage", got.Get(counts).Raw, want.Get(counts).Raw)
			if reasoning := want.Get("usage.output_tokens_details.reasoning_tokens"); reasoning.Exists() {
				expect(t, "the tokens of reasoning", got.Get("usage.output_tokens_details.reasoning_tokens").Int(), reasoning.Int())
			}
			status := want.Get("status").Str
			if want.Get("usage.output_tokens").Raw == string(request.Get("max_output_tokens")) {
				status = "incomplete" // which llama.cpp does not say
			}
			if strings.HasSuffix(c.name, "in a call") { // which no engine's own route says of a stop string
				status = "incomplete"
				expect(t, "the call", got.Get("output.@reverse.0.status").Str, status)
			}
			expect(t, "the status", got.Get("status").Str, status)
		})
	}
	if kind != "llamacpp" {
		stored, _ := jsonedit.Parse([]byte(`{"input":"hi"}`))
		_, err = translate(stored)
		expect(t, "a response that is stored stays on its route", err != nil, kind != "rust" && kind != "sglang")
	}
}

// rendered returns all that vLLM would generate from.
func rendered(t *testing.T, route string, request *jsonedit.Object) string {
	got := post(t, route+"/render", string(request.Bytes())).ok(t)
	sampling := jsonedit.Value(got.get("sampling_params").Raw)
	if sampling.Get("extra_args") == "{}" {
		sampling = sampling.With("extra_args", "")
	}
	return got.get("[token_ids,reasoning_parser_kwargs]").Raw + string(sampling)
}

// expectSameCache compares the prompts on llama.cpp, which shows none for Responses: the chat must find all of its own in the slot's cache.
// The last token is always computed anew.
func expectSameCache(t *testing.T, url string, request, chat *jsonedit.Object) {
	inSlot := func(body *jsonedit.Object, budget string) string {
		return string(body.Value().With("id_slot", "0").With(budget, "1"))
	}
	tokens := post(t, url+responsesPath, inSlot(request, "max_output_tokens")).ok(t).get("usage.input_tokens").Int()
	timings := post(t, url+chatPath, inSlot(chat, "max_tokens")).ok(t).get("timings.[cache_n,prompt_n]").Raw
	expect(t, "the chat's tokens, cached and new", timings, fmt.Sprintf("[%d,1]", tokens-1))
}

// expectSameSaltedCache does the same on SGLang, where a new salt gives the two requests a cache of their own.
func expectSameSaltedCache(t *testing.T, url string, request, chat *jsonedit.Object) {
	salt := jsonedit.String(rand.Text())
	salted := func(body *jsonedit.Object, budget string) string {
		return string(body.Value().With("cache_salt", salt).With(budget, "1"))
	}
	tokens := post(t, url+responsesPath, salted(request, "max_output_tokens")).ok(t).get("usage.input_tokens").Int()
	counts := post(t, url+chatPath, string(jsonedit.Value(salted(chat, "max_tokens")).With("return_meta_info", jsonedit.True))).ok(t).get("choices.0.meta_info.[cached_tokens,prompt_tokens]").Raw
	expect(t, "the chat's tokens, cached and all", counts, fmt.Sprintf("[%d,%d]", tokens-1, tokens))
}

// itemsOf returns a response's output without its ids. Neighbouring messages count as one, and mere white space as none.
func itemsOf(response gjson.Result) (items string) {
	var text string
	endText := func() {
		if strings.TrimSpace(text) != "" {
			items += fmt.Sprintf("message %q\n", text)
		}
		text = ""
	}
	for _, item := range response.Get("output").Array() {
		if item.Get("type").Str == "message" {
			text += item.Get("content.0.text").Str
			continue
		}
		endText()
		for _, member := range []string{"type", "namespace", "name", "content.0.text", "arguments", "input"} {
			items += fmt.Sprintf("%q ", item.Get(member).Str)
		}
		items += "\n"
	}
	endText()
	return items
}
