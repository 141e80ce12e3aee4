//go:build llamacpp

package e2e

import (
	"fmt"
	"math"
	"net/http"
	"strings"
	"testing"
)

// llamaInfill gives the test model the three tokens that filling in needs.
var llamaInfill = []string{"--override-kv", "tokenizer.ggml.fim_pre_token_id=int:50253,tokenizer.ggml.fim_suf_token_id=int:50254,tokenizer.ggml.fim_mid_token_id=int:50255"}

func TestLlamaCppOwnRoutes(t *testing.T) {
	const limit = 64
	engine := startLlama(t, 256, append(llamaInfill, "--embeddings", "--pooling", "mean")...)
	r := startRouter(t, "--max-model-len", fmt.Sprint(limit))
	r.attach("a", engine.url)

	t.Run("replies are the engine's own", func(t *testing.T) {
		const few = `"temperature":0,"max_tokens":3,"model":"distilgpt2"`
		for _, c := range [][2]string{
			{"/completion", completion("One,", few)}, {"/completions", completion("One,", few, `"stream":true`)},
			{"/completion", `{"prompt":["One,",[64,"b"]],"n_predict":2,"temperature":0}`}, {"/completion", `{"prompt":{"prompt_string":"One,"},` + few + `}`},
			{"/infill", `{"input_prefix":"One,","input_suffix":" three",` + few + `}`},
			{"/chat/completions", chat("hi", few)}, {"/chat/completions", chat("hi", few, withUsage)},
			{"/embedding", `{"content":"hi"}`}, {"/embeddings", `{"input":["a","b"]}`}, {"/responses", `{"input":"hi","stop":["i"," "],` + few + `}`},
		} {
			if found := differences(post(t, engine.url+c[0], c[1]).ok(t), r.post(c[0], c[1])); len(found) > 0 {
				t.Errorf("%s %s: %q", c[0], c[1], found)
			}
		}
		for _, c := range [][3]string{
			{"/apply-template", chat("hi"), "prompt"}, {"/detokenize", `{"tokens":[15496,995]}`, "content"},
			{"/tokenize", `{"content":"a🦖","with_pieces":true}`, "tokens"}, {"/tokenize", `{"content":"<|endoftext|>","parse_special":false}`, "tokens"},
		} {
			expect(t, c[0]+" "+c[1], r.post(c[0], c[1]).ok(t).get(c[2]).Raw, post(t, engine.url+c[0], c[1]).ok(t).get(c[2]).Raw)
		}
		for _, path := range []string{"/models", "/v1/models"} {
			expect(t, "the context size in "+path, get(t, r.api+path).ok(t).get("data.0.meta.n_ctx").Int(), limit)
		}
	})

	t.Run("the fleet limit holds", func(t *testing.T) {
		for _, budget := range []string{`"stream":false`, `"n_predict":-1`, `"n_predict":99`, `"max_tokens":99,"stream":true`, `"n_predict":"2"`, `"n_predict":4294967295`} {
			got := r.post("/completion", completion(words(limit-4), `"ignore_eos":true`, budget)).ok(t)
			expect(t, "tokens with "+budget, got.get("[tokens_evaluated,tokens_predicted,stop_type]").Raw, `[60,4,"limit"]`)
		}
		infill := r.post("/infill", fmt.Sprintf(`{"input_prefix":%q,"input_suffix":"","ignore_eos":true}`, words(limit-7))).ok(t)
		expect(t, "tokens of an infill", infill.get("[tokens_evaluated,tokens_predicted]").Raw, `[60,4]`)
		half := words(limit / 2)
		for _, c := range [][2]string{
			{"/completion", completion(words(limit))}, {"/completions", fmt.Sprintf(`{"prompt":["a",%q]}`, words(300))},
			{"/completion", fmt.Sprintf(`{"prompt":[%q,64,%q]}`, half, half)}, {completionPath, fmt.Sprintf(`{"prompt":[%q,64,%q]}`, half, half)},
			{"/completion", fmt.Sprintf(`{"prompt":{"prompt_string":%q}}`, words(300))}, {"/infill", fmt.Sprintf(`{"input_prefix":%q,"input_suffix":%q}`, half, half)},
			{"/chat/completions", chat(words(limit))}, {"/responses", fmt.Sprintf(`{"input":%q}`, words(limit))},
			{"/embedding", fmt.Sprintf(`{"content":%q}`, words(limit+1))}, {"/embeddings", fmt.Sprintf(`{"input":%q}`, words(limit+1))},
		} {
			r.post(c[0], c[1]).refused(t, http.StatusBadRequest, "maximum context length is 64 tokens")
		}
	})

	t.Run("log probabilities are all there, also of a character of several tokens", func(t *testing.T) {
		const forced = `"temperature":0,"max_tokens":12,"grammar":"root ::= \"a🦖\""`
		for path, body := range map[string]string{chatPath: chat("hi", forced, `"logprobs":true,"top_logprobs":1`), completionPath: completion("hi", forced, `"logprobs":1`)} {
			want, got := post(t, engine.url+path, body).ok(t).get("choices.0.logprobs.content"), r.post(path, body).ok(t)
			expect(t, "the text", got.text(), "a🦖")
			expect(t, path+"'s tokens", got.get("choices.0.logprobs.content.#.[id,bytes]").Raw, want.Get("#.[id,bytes]").Raw)
			expect(t, "there are several", len(want.Array()) > 1, true)
			for i, token := range want.Array() {
				gap := token.Get("logprob").Float() - got.get(fmt.Sprintf("choices.0.logprobs.content.%d.logprob", i)).Float()
				expect(t, fmt.Sprint("a gap of ", gap, " is rounding"), math.Abs(gap) < 0.05, true)
			}
		}
	})

	t.Run("health is also under /v1", func(t *testing.T) {
		expect(t, "status", get(t, r.api+"/v1/health").status, get(t, engine.url+"/v1/health").ok(t).status)
	})

	t.Run("control routes are not relayed", func(t *testing.T) {
		for _, path := range []string{"/slots/0?action=erase", "/props", "/lora-adapters", "/tools", "/cors-proxy"} {
			expect(t, path, r.post(path, `{}`).status, http.StatusNotFound)
		}
	})

	t.Run("a reply names the alias that was asked for", func(t *testing.T) {
		for _, path := range []string{chatPath, completionPath, responsesPath, messagesPath, "/completion"} {
			for _, stream := range []string{`"stream":false`, `"stream":true`} {
				got := r.post(path, llamaPrompt(path, "hi", `"model":"tiny"`, stream)).ok(t)
				expect(t, path+" names only the alias", strings.Contains(got.body, `"model":"tiny"`) && !strings.Contains(got.body, `"model":"distilgpt2"`), true)
			}
		}
	})

	t.Run("a response that was cut short is incomplete", func(t *testing.T) {
		const cutShort = `["incomplete","max_output_tokens","incomplete"]`
		for _, fields := range []string{`"input":"hi","max_output_tokens":2`, `"input":"hi","max_output_tokens":2,"stop":["zzz"]`, fmt.Sprintf(`"input":%q`, words(limit-templateTokens-2))} {
			body := `{"ignore_eos":true,` + fields
			expect(t, "whole", r.post(responsesPath, body+`}`).ok(t).get("[status,incomplete_details.reason,output.0.status]").Raw, cutShort)
			stream := r.post(responsesPath, body+`,"stream":true}`).ok(t)
			expect(t, "streamed", stream.get("response.[status,incomplete_details.reason,output.0.status]").Raw, cutShort)
			expect(t, "something is called completed", strings.Contains(stream.body, `completed"`), false)
			expectIn(t, stream.body, "event: response.incomplete\n")
		}
		const ends = `{"input":"hi","max_output_tokens":20,"grammar":"root ::= \"Yes\""`
		expect(t, "one that ended", r.post(responsesPath, ends+`}`).ok(t).get("status").Str, "completed")
		expect(t, "a stream that ended", r.post(responsesPath, ends+`,"stream":true}`).ok(t).get("type").Str, "response.completed")
	})
}

func TestLlamaCppTokenizesAsEachKindOfClientExpects(t *testing.T) {
	engine := startLlamaOf(t, scriptedModel, 256, "--override-kv", "tokenizer.ggml.add_bos_token=bool:true")
	r := startRouter(t)
	r.attach("a", engine.url)
	for body, tokens := range map[string]int64{
		`{"content":""}`: 0, `{"content":"","add_special":true}`: 1, `{"prompt":""}`: 1, `{"prompt":"","add_special_tokens":false}`: 0,
	} {
		expect(t, "the tokens of "+body, r.post("/tokenize", body).ok(t).get("tokens.#").Int(), tokens)
	}
}

func TestLlamaCppKeepsWhatBeginsItsReversePrompt(t *testing.T) {
	engine := startLlama(t, 256, "--reverse-prompt", ". P")
	r := startRouter(t)
	r.attach("a", engine.url)
	got := r.post(completionPath, completion("The capital of France is", `"max_tokens":7,"temperature":0`)).ok(t).text()
	expect(t, got+" has its full stop", strings.HasSuffix(got, "French Republic."), true)
}

func TestLlamaCppSleepsWhenIdle(t *testing.T) {
	engine := startLlamaOf(t, scriptedModel, 256, "--sleep-idle-seconds", "4")
	r := startRouter(t)
	r.attach("a", engine.url)
	for range 2 {
		await(t, func() error { return differs("asleep", get(t, engine.url+"/props").get("is_sleeping").Bool(), true) })
		expect(t, "the worker's state", r.worker("a").Get("state").Str, "ready")
		r.post(chatPath, chat("hi", `"max_tokens":2`)).ok(t)
	}
}

func TestLlamaCppIsNotBlamedForWhatItCannotRead(t *testing.T) {
	r := startRouter(t)
	for _, name := range []string{"a", "b"} {
		r.attach(name, startLlamaOf(t, scriptedModel, 1024).url)
	}
	const brokenCall = `{"type":"function_call","call_id":"1","name":"get_weather","arguments":"{\"city\": \"Os"}`
	cases := [][2]string{
		{chatPath, `"messages":` + brokenCallHistory}, {"/apply-template", `"messages":` + brokenCallHistory},
		{responsesPath, `"input":[{"role":"user","content":"Weather?"},` + brokenCall + `,{"type":"function_call_output","call_id":"1","output":"?"}]`},
		{messagesPath, `"messages":[{"content":7}],"max_tokens":1`}, {"/completion", `"prompt":"\ud800"`},
	}
	for _, c := range cases {
		for _, stream := range []string{`"stream":false`, `"stream":true`} {
			expect(t, c[0]+" "+c[1], r.post(c[0], `{`+c[1]+`,`+stream+`}`).status, http.StatusBadRequest)
		}
	}
	expect(t, "attempts", r.scrape().sum("flotilla_attempts_total"), float64(2*len(cases)))
	expect(t, "refused attempts", r.scrape().sum("flotilla_attempts_total", `outcome="refused"`), float64(2*len(cases)))
	expect(t, "resting workers", get(t, r.admin+"/workers").get("workers.#.resting").Raw, "[]")
}

func TestLlamaCppGetsNoDifferenceFromUs(t *testing.T) {
	// Its own budget keeps short the requests whose max_tokens it cannot read.
	checkNoDifference(t, startLlama(t, 256, "--n-predict", "2").url,
		deliberateDifference{`tokens":(2\.5|true)`, `became 400`, "a budget that is no whole number cannot be held to the fleet limit"},
		deliberateDifference{`"n":"?2|"prompt":\[("a","|\[64\],)`, `^\.usage\.(prompt|completion)_tokens was`, "the usage counts every choice, and the engine's only one"},
		deliberateDifference{`"prompt":(""|\[\[\]\])`, `^\.usage\.completion_tokens was "\d+", and became "0"`, "an empty prompt has no output, and the engine tells that of another request"},
		deliberateDifference{`"max_output_tokens":"3"`, ` was `, "a budget in quotes is obeyed, as on the other engines, and the engine ignores it"},
		deliberateDifference{`^/v1/responses`, `status was "completed", and became "incomplete"`, "a response that was cut short says so"},
	)
}

func TestLlamaCppsEmbeddingsGetNoDifferenceFromUs(t *testing.T) {
	checkNoDifferenceInEmbeddings(t, startLlama(t, 256, "--embeddings", "--pooling", "mean").url)
}
