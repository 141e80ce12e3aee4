//go:build vllm || sglang || llamacpp || ollama

package e2e

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/tidwall/gjson"
)

// edgesByRoute has, for each route, a request and the members that replace or join its own, one at a time.
type edgesByRoute map[string]struct {
	base  string
	edges []string
}

// generationEdges are the cases of an engine that generates. Those that a router or a worker reads are tried on every route that has them, and the rest on one.
var generationEdges = edgesByRoute{
	chatPath: {`"messages":[{"role":"user","content":"Where to?"}],"max_tokens":2`, slices.Concat(sharedEdges, openAIEdges,
		edges("messages", `[]`, `null`, `"hi"`, `[{}]`, `[{"role":"user"}]`, `[{"role":"user","content":""}]`, `[{"role":"user","content":null}]`,
			`[{"role":"user","content":"\u0000 \ud83e\udd96"}]`, `[{"role":"user","content":"\ud800"}]`, `[{"role":"nobody","content":"hi"}]`,
			`[{"role":"user","content":[{"type":"text","text":"a"},{"type":"text","text":"b"}]}]`, `[{"role":"user","content":[{"type":"unknown"}]}]`,
			`[{"role":"user","content":"hi"},{"role":"assistant","content":" Well,"}]`, brokenCallHistory),
		edges("max_completion_tokens", `1`, `0`, `null`), edges("logprobs", `true`, `true,"top_logprobs":2`, `false,"top_logprobs":2`),
		edges("tools", `[]`, `[{}]`, `[{"type":"function","function":{"name":"f"}}],"tool_choice":"none"`), edges("tool_choice", `"required"`, `"nonsense"`),
		edges("response_format", `{"type":"text"}`, `{"type":"nonsense"}`, `{"type":"json_schema"}`), edges("add_generation_prompt", `false`))},
	completionPath: {`"prompt":"One, two,","max_tokens":2`, slices.Concat(sharedEdges, openAIEdges,
		edges("prompt", `""`, `null`, `7`, `[]`, `[[]]`, `["a"]`, `["a","b"]`, `["a",""]`, `[[64],[]]`, `[64,65]`, `[[64],[65,66]]`, `["a",64]`, `[-1]`, `[99999999]`, `{}`),
		edges("echo", `true`), edges("logprobs", `0`, `1`, `-2`), edges("best_of", `1`), edges("suffix", `"x"`), edges("min_tokens", `2`, `3`),
		edges("temperature", `-1`, `"0","top_k":1`, `1e-9`), edges("top_p", `0`, `2`), edges("top_k", `-1`, `0`), edges("presence_penalty", `2`, `3`),
		edges("seed", `-1`, `9223372036854775807`, `"x"`), edges("logit_bias", `{}`, `{"64":100}`, `{"x":1}`), edges("priority", `0`, `"x"`),
		edges("truncate_prompt_tokens", `2`, `-1`, `0`), edges("return_token_ids", `true`), edges("cache_salt", `"s"`, `""`), edges("user", `7`))},
	responsesPath: {`"input":"Where to?","max_output_tokens":4`, slices.Concat(sharedEdges,
		edges("input", `""`, `[]`, `null`, `7`, `[{"role":"user","content":"hi"}]`, `[{"type":"unknown"}]`),
		edges("max_output_tokens", `1`, `0`, `null,"stop":`+earlyStops, `"3"`), edges("instructions", `"Be brief."`), edges("store", `false`), edges("previous_response_id", `"resp_none"`))},
	messagesPath: {`"messages":[{"role":"user","content":"Where to?"}],"max_tokens":2`, slices.Concat(sharedEdges,
		edges("messages", `[]`, `null`, `[{"role":"user","content":[{"type":"text","text":"hi"}]}]`, `[{"role":"user","content":"hi"},{"role":"assistant","content":" Well,"}]`),
		edges("max_tokens", `1`, `0`, `null,"stop_sequences":`+earlyStops), edges("system", `"Be brief."`, `[{"type":"text","text":"Be brief."}]`), edges("stop_sequences", `[]`, `["zzz"]`))},
}

var embeddingEdges = edgesByRoute{"/v1/embeddings": {`"input":"red green"`, slices.Concat(
	edges("unknown_field", `{"a":[1]}`), edges("model", `null`, `""`), edges("user", `"u"`, `7`),
	edges("input", `""`, `null`, `7`, `{}`, `[]`, `[[]]`, `[""]`, `["a"]`, `["a","b"]`, `[64,65]`, `[[64],[65,66]]`, `["a",64]`, `[-1]`, `[99999999]`, `"\u0000 \ud83e\udd96"`),
	edges("encoding_format", `"float"`, `"base64"`, `"nonsense"`, `null`), edges("dimensions", `2`, `0`, `null`),
	edges("truncate_prompt_tokens", `1`, `-1`, `0`, `null`), edges("add_special_tokens", `false`), edges("content", `"blue"`),
	edges("input", `null,"messages":[{"role":"user","content":"hi"}]`))}}

// earlyStops end an answer that has no budget.
const earlyStops = `[" to"," half"]`

// brokenCallHistory has a tool call that its budget cut short, as agents send it back.
const brokenCallHistory = `[{"role":"user","content":"Weather?"},{"role":"assistant","content":"","tool_calls":[{"id":"1","type":"function",` +
	`"function":{"name":"get_weather","arguments":"{\"city\": \"Os"}}]},{"role":"tool","tool_call_id":"1","content":"?"}]`

var (
	sharedEdges = slices.Concat(edges("unknown_field", `{"a":[1]}`), edges("model", `null`, `""`), edges("stream", `null`, `"true"`, `1`))
	openAIEdges = slices.Concat(
		edges("max_tokens", `1`, `0`, `null,"stop":`+earlyStops, `2.0`, `2.5`, `"2"`, `true`), edges("n", `1`, `2`, `0`, `null`, `"2"`),
		edges("stop", `null`, `""`, `[]`, `[""]`, `"zzz"`, `[" "]`, `[7]`),
		edges("stream_options", `null`, `{}`, `7`, `{"include_usage":true}`, `{"include_usage":"x"}`, `{"include_usage":true,"continuous_usage_stats":true}`))
)

func edges(field string, values ...string) (members []string) {
	for _, value := range values {
		members = append(members, fmt.Sprintf("%q:%s", field, value))
	}
	return members
}

// deliberateDifference excuses one kind of difference in the cases whose names match.
type deliberateDifference struct{ cases, difference, reason string }

// killsEngine is the difference of a case that is sent only through the router, and must be refused there.
const killsEngine = "the engine would die"

// deliberateEverywhere holds on every engine.
var deliberateEverywhere = []deliberateDifference{
	{`"model":(null|"")`, `^status 4\d\d became 200|model was`, "a fleet with one model takes a request that names none, and names it in the reply"},
	{`"prompt":\[("a"(,"b")?|\[64\],\[65,66\])\]`, `^status 400 became 200`, "each prompt of a list is a request of its own, so an engine need not take lists"},
	{`"n":"?2`, `^status 400 became 200`, "each choice is a request of its own, so greedy sampling may have several"},
	{`^/v1/messages .* "max_tokens":null`, `^status 400 became 200`, "where the worker holds a request without a budget to the fleet limit, it names one"},
	{`"include_usage":"x"`, `^status 400 became 200`, "the worker asks every stream for its usage, so the engine never sees this value"},
	{`"stream":(true|"true"|1)`, `^missing:( (\.choices\.\d)?\.(prompt_)?token_ids| \.usage)+$`,
		"the worker asks a stream for its usage and token ids and takes them out, so where the engine would have sent null there is nothing"},
	{`^/v1/responses "stream":true`, `^missing:( \.response\.((kv|ec)_transfer_params|(in|out)put_messages|usage\.\w+\.(\w+_per_turn|tool_output_tokens)))+$`,
		"a response that is served through chat lacks vLLM's additions to the API, which are empty for such a request"},
	{`^/v1/responses "stream":true`, `^\.(item|response\.output)\.status was "completed", and became "incomplete"`,
		"the item that a budget cut short says so, which on vLLM 0.32 only the response does"},
}

// checkNoDifference sends each edge request to an engine and through a router. What the engine serves
// must be served with the same output and no field less. What it does not must be refused,
// and count against no worker. Each of the deliberate differences must occur.
func checkNoDifference(t *testing.T, url string, deliberate ...deliberateDifference) {
	// The router's own flag decides how much of the speculation figures a reply has.
	generationEdges.compare(startRouter(t, "--no-worker-timeout", "2s", "--per-request-spec-decode-metrics", "detailed"), url, deliberate)
}

// checkNoDifferenceInEmbeddings does the same under a fleet limit below the engine's, so that the worker has to count.
func checkNoDifferenceInEmbeddings(t *testing.T, url string, deliberate ...deliberateDifference) {
	embeddingEdges.compare(startRouter(t, "--no-worker-timeout", "2s", "--max-model-len", "128"), url, deliberate)
}

func (requests edgesByRoute) compare(r *router, url string, deliberate []deliberateDifference) {
	t := r.t
	r.attach("a", url)
	model := get(t, r.api+"/v1/models").get("data.0.id").Str
	var mu sync.Mutex // guards occurred
	occurred := map[deliberateDifference]bool{}
	check := func(name, path, body string) {
		if slices.ContainsFunc(deliberate, func(d deliberateDifference) bool {
			return d.difference == killsEngine && regexp.MustCompile(d.cases).MatchString(name)
		}) {
			expect(t, "the status of "+name, r.post(path, body).outcome(), http.StatusBadRequest)
			return
		}
		direct, _ := call(t.Context(), http.MethodPost, url+path, body) // some engines hang up in a stream that fails
		routed := r.post(path, body)
		for _, difference := range differences(direct, routed) {
			excuses := slices.Concat(deliberate, deliberateEverywhere)
			at := slices.IndexFunc(excuses, func(d deliberateDifference) bool {
				return regexp.MustCompile(d.cases).MatchString(name) && regexp.MustCompile(d.difference).MatchString(difference)
			})
			if at < 0 {
				t.Errorf("%s: %.300s\ndirect: %.300q\nrouted: %.300q", name, difference, direct.body, routed.body)
				continue
			}
			mu.Lock()
			occurred[excuses[at]] = true
			mu.Unlock()
		}
	}
	var running sync.WaitGroup
	turns, cases := make(chan struct{}, 24), 0
	// vLLM's CPU build now and then garbles a sequence in a mixed batch if it speculates, also when it is called directly.
	if strings.Contains(get(t, url+"/metrics").body, "vllm:spec_decode_num_drafts_total") {
		turns = make(chan struct{}, 1)
	}
	for _, path := range slices.Sorted(maps.Keys(requests)) {
		if !r.worker("a").Get(fmt.Sprintf("routes.#(==%q)", path)).Exists() {
			continue
		}
		for _, edge := range requests[path].edges {
			for _, stream := range []string{`"stream":false`, `"stream":true`} {
				if (strings.HasPrefix(edge, `"stream":`) || path == "/v1/embeddings") && stream == `"stream":true` {
					continue
				}
				body := withLastOfEachKey(fmt.Sprintf(`{"model":%q,"temperature":0,%s,%s,%s}`, model, requests[path].base, stream, edge))
				turns <- struct{}{}
				cases++
				running.Go(func() {
					defer func() { <-turns }()
					check(path+" "+stream+" "+edge, path, body)
				})
			}
		}
	}
	running.Wait()
	t.Logf("%d cases", cases)
	expect(t, "the engine has any of the routes", cases > 0, true)
	for _, difference := range deliberate {
		expect(t, "there is still a difference because "+difference.reason, occurred[difference] || difference.difference == killsEngine, true)
	}
	expect(t, "calls that counted against the worker", r.scrape().sum("flotilla_attempts_total", `outcome="failed"`), 0)
	expect(t, "the worker's state", r.worker("a").Get("[state,resting]").Raw, `["ready"]`)
}

func withLastOfEachKey(object string) string {
	members := map[string]string{}
	for key, value := range gjson.Parse(object).ForEach {
		members[key.Str] = key.Raw + ":" + value.Raw
	}
	return "{" + strings.Join(slices.Sorted(maps.Values(members)), ",") + "}"
}

func differences(direct, routed reply) (found []string) {
	switch want, got := direct.outcome(), routed.outcome(); {
	case want != http.StatusOK && got/100 == 4:
		return nil
	case want != http.StatusOK || got != http.StatusOK:
		return []string{fmt.Sprintf("status %d became %d", want, got)}
	case direct.streamed() != routed.streamed():
		return []string{"only one is a stream"}
	}
	want, got := direct.leaves(), routed.leaves()
	var missing []string
	for _, path := range slices.Sorted(maps.Keys(want)) {
		if value, has := got[path]; !has {
			missing = append(missing, path)
		} else if output.MatchString(path) && value != want[path] {
			found = append(found, fmt.Sprintf("%s was %q, and became %q", path, want[path], value))
		}
	}
	if len(missing) > 0 {
		found = append(found, "missing: "+strings.Join(missing, " "))
	}
	return found
}

// output matches the paths whose values are the same on every run.
var output = regexp.MustCompile(`(^|\.)(text|content|delta|data\.index|finish_reason|stop_reason|status|model|object|(prompt|completion|output)_tokens)$`)

// outcome is the status, or that of an error in the stream.
func (r reply) outcome() int {
	if len(r.documents()) == 0 {
		return http.StatusInternalServerError
	}
	for _, document := range r.documents() {
		for _, cause := range []gjson.Result{document.Get("error"), document.Get("response.error")} {
			if r.status == http.StatusOK && cause.IsObject() {
				return cmp.Or(int(cause.Get("code").Int()), http.StatusInternalServerError)
			}
		}
	}
	return r.status
}

// leaves returns the value at each path of the reply. Over a stream, pieces of text are joined, and
// otherwise the last value counts. Only choices are told apart within an array.
func (r reply) leaves() map[string]string {
	leaves := map[string]string{}
	var walk func(path string, value gjson.Result)
	walk = func(path string, value gjson.Result) {
		switch {
		case value.IsObject():
			leaves[path] += ""
			for key, member := range value.ForEach {
				walk(path+"."+key.Str, member)
			}
		case value.IsArray():
			leaves[path] += ""
			for _, element := range value.Array() {
				if strings.HasSuffix(path, ".choices") {
					walk(path+"."+element.Get("index").Raw, element)
				} else {
					walk(path, element)
				}
			}
		case value.Type == gjson.Null, strings.HasSuffix(path, ".text"), strings.HasSuffix(path, ".content"), strings.HasSuffix(path, ".delta"):
			leaves[path] += value.Str
		default:
			leaves[path] = value.String()
		}
	}
	for _, document := range r.documents() {
		walk("", document)
	}
	return leaves
}
