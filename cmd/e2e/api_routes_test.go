package e2e

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/anthropics/anthropic-sdk-go/v2"
	anthropicoption "github.com/anthropics/anthropic-sdk-go/v2/option"
	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/responses"
	"github.com/tidwall/gjson"

	"flotilla/worker/sim"
)

const (
	responsesPath = "/v1/responses"
	messagesPath  = "/v1/messages"
	tokensPath    = "/inference/v1/generate"
)

// addEngineWith adds an engine that has further POST routes, each a function of the body. It lacks those that are nil.
func (r *router) addEngineWith(name string, routes map[string]func(gjson.Result) http.HandlerFunc, flags ...string) *engine {
	e := startEngine(r.t, sim.Config{Instant: true})
	for path, handler := range routes {
		e.override(path, func(w http.ResponseWriter, request *http.Request) {
			if handler == nil {
				http.NotFound(w, request)
				return
			}
			if request.Method != http.MethodPost {
				w.WriteHeader(http.StatusMethodNotAllowed)
				return
			}
			body, _ := io.ReadAll(request.Body)
			handler(gjson.ParseBytes(body))(w, request)
		})
	}
	e.worker = r.attach(name, e.url, flags...)
	return e
}

type routes = map[string]func(gjson.Result) http.HandlerFunc

func always(body string) func(gjson.Result) http.HandlerFunc {
	return func(gjson.Result) http.HandlerFunc { return answer(200, "application/json", body) }
}

// typedEvents returns a stream whose events are named after their `type`.
func typedEvents(events ...string) http.HandlerFunc {
	var body strings.Builder
	for _, event := range events {
		fmt.Fprintf(&body, "event: %s\ndata: %s\n\n", gjson.Get(event, "type").Str, event)
	}
	return answer(200, "text/event-stream", body.String())
}

// respond stands for /v1/responses, with a token for each word of the input.
func respond(request gjson.Result) http.HandlerFunc {
	response := fmt.Sprintf(`{"id":%q,"object":"response","status":"completed","max_output_tokens":%d,`+
		`"output":[{"type":"message","content":[{"type":"output_text","text":"hello"}]}],"usage":{"input_tokens":%d,"output_tokens":2},`+
		`"metrics":{"time_to_first_token_ms":0.002,"generation_time_ms":0.001,"queue_time_ms":0.0}}`,
		request.Get("request_id").Str, request.Get("max_output_tokens").Int(), len(strings.Fields(request.Get("input").Str)))
	if !request.Get("stream").Bool() {
		return answer(200, "application/json", response)
	}
	events := []string{`{"type":"response.created","response":{"status":"in_progress"}}`, `{"type":"response.output_text.delta","delta":"hello"}`}
	if request.Get("input").Str != "cut" {
		events = append(events, `{"type":"response.completed","response":`+response+`}`)
	}
	return typedEvents(events...)
}

var storingEngine = routes{responsesPath: respond, "/v1/responses/none/cancel": always("{}")}

func responseParams(model, input string) responses.ResponseNewParams {
	return responses.ResponseNewParams{Model: model, Input: responses.ResponseNewParamsInputUnion{OfString: openai.String(input)}}
}

func TestResponsesHaveMetricsAndObeyTheLimit(t *testing.T) {
	t.Parallel()
	r := startRouter(t, "--max-model-len", "100")
	r.addEngineWith("a", storingEngine)
	client := openAI(r.api)
	whole, err := client.Responses.New(t.Context(), responseParams("flotilla-sim", words(90)))
	if err != nil {
		t.Fatal(err)
	}
	expect(t, "reply", gjson.Get(whole.RawJSON(), "[max_output_tokens,metrics.mean_itl_ms,metrics.routing.workers]").Raw, `[10,0.001,["a"]]`)
	expect(t, "a long prompt", r.post(responsesPath, fmt.Sprintf(`{"input":%q}`, words(100))).get("error.param").Str, "input_tokens")

	var last responses.ResponseStreamEventUnion
	stream := client.Responses.NewStreaming(t.Context(), responseParams("flotilla-sim", "hi"))
	for stream.Next() {
		last = stream.Current()
	}
	expect(t, "last event", gjson.Get(last.RawJSON(), "[type,response.metrics.routing.attempts]").Raw, `["response.completed",1]`)
	expect(t, "counted prompts", r.scrape().sum("vllm:request_prompt_tokens_sum"), 91)

	for stream = client.Responses.NewStreaming(t.Context(), responseParams("flotilla-sim", "cut")); stream.Next(); {
		last = stream.Current()
	}
	expect(t, "a cut stream's last event", gjson.Get(last.RawJSON(), "[type,response.error.code]").Raw, `["response.failed","server_error"]`)
}

func TestAStoredResponseIsFoundThroughAnyRouter(t *testing.T) {
	t.Parallel()
	r := startRouter(t)
	engines := map[string]*engine{"a": r.addEngineWith("a", storingEngine), "b": r.addEngineWith("b", storingEngine)}
	peer := r.startPeer()
	peer.awaitState("a", "ready")
	peer.awaitState("b", "ready")
	for _, body := range []string{`{"input":"hi"}`, `{"input":"hi","request_id":"chosen-by-the-client"}`} {
		made := r.post(responsesPath, body).ok(t)
		id, holder := made.get("id").Str, made.worker()
		engines[holder].override(responsesPath+"/"+id, answer(200, "application/json", `{"status":"completed"}`))
		engines[holder].override(responsesPath+"/"+id+"/cancel", answer(200, "application/json", `{"status":"cancelled"}`))
		for range 5 {
			expect(t, "fetch", get(t, peer.api+responsesPath+"/"+id).ok(t).worker(), holder)
			expect(t, "cancel", peer.post(responsesPath+"/"+id+"/cancel", "").ok(t).worker(), holder)
			expect(t, "follow-up", peer.post(responsesPath, fmt.Sprintf(`{"input":"and","previous_response_id":%q}`, id)).ok(t).worker(), holder)
		}
		expect(t, "cordon", r.flotilla("cordon", holder).awaitExit(), 0)
		expect(t, "a cancel under a cordon", r.post(responsesPath+"/"+id+"/cancel", "").ok(t).worker(), holder)
		expect(t, "uncordon", r.flotilla("uncordon", holder).awaitExit(), 0)
	}
	expect(t, "an unknown response", get(t, peer.api+responsesPath+"/resp_unknown").status, 404)
}

func anthropicClient(baseURL string) *anthropic.Client {
	return new(anthropic.NewClient(anthropicoption.WithBaseURL(baseURL), anthropicoption.WithAPIKey("unused"),
		anthropicoption.WithMaxRetries(0), anthropicoption.WithHTTPClient(httpClient)))
}

// anthropicTexts asks /v1/messages, streamed and not, and counts the prompt, with the official client.
func anthropicTexts(t *testing.T, baseURL, model, prompt string) (whole, streamed string, counted int64) {
	t.Helper()
	client, messages := anthropicClient(baseURL), []anthropic.MessageParam{anthropic.NewUserMessage(anthropic.NewTextBlock(prompt))}
	params := anthropic.MessageNewParams{Model: model, MaxTokens: 6, Messages: messages}
	greedy := anthropicoption.WithJSONSet("temperature", 0)
	message, err := client.Messages.New(t.Context(), params, greedy)
	if err != nil {
		t.Fatal(err)
	}
	stream := client.Messages.NewStreaming(t.Context(), params, greedy)
	for stream.Next() {
		streamed += stream.Current().Delta.Text
	}
	count, err := client.Messages.CountTokens(t.Context(), anthropic.MessageCountTokensParams{Model: params.Model, Messages: messages})
	if err != nil || stream.Err() != nil {
		t.Fatal(err, stream.Err())
	}
	return message.Content[0].Text, streamed, count.InputTokens
}

func TestAnthropicsClientWorksAndObeysTheLimit(t *testing.T) {
	t.Parallel()
	r := startRouter(t, "--max-model-len", "100")
	e := r.addEngineWith("a", routes{
		messagesPath + "/count_tokens": func(request gjson.Result) http.HandlerFunc {
			return answer(200, "application/json", fmt.Sprintf(`{"input_tokens":%d}`, strings.Count(request.Raw, " word")))
		},
		messagesPath: func(request gjson.Result) http.HandlerFunc {
			if !request.Get("stream").Bool() {
				return answer(200, "application/json", `{"type":"message","content":[{"type":"text","text":"hello"}],"stop_reason":"end_turn",`+
					`"usage":{"input_tokens":17,"cache_read_input_tokens":80,"output_tokens":1}}`)
			}
			return typedEvents(`{"type":"message_start","message":{"usage":{"input_tokens":97,"output_tokens":0}}}`,
				`{"type":"content_block_delta","delta":{"type":"text_delta","text":"hello"}}`,
				`{"type":"message_delta","delta":{"stop_reason":"max_tokens"},"usage":{"output_tokens":3}}`, `{"type":"message_stop"}`)
		},
	})
	expect(t, "answers", fmt.Sprintln(anthropicTexts(t, r.api, "flotilla-sim", words(97))), "hello hello 97\n")
	expect(t, "the budget at the engine", gjson.Get(e.lastRequest(messagesPath).body, "max_tokens").Int(), 3)
	expect(t, "counted prompts", r.scrape().sum("vllm:request_prompt_tokens_sum"), 2*97)
	expect(t, "counted output", r.scrape().sum("vllm:request_generation_tokens_sum"), 4)
	expect(t, "a long prompt", r.post(messagesPath, chat(words(100), `"max_tokens":5`)).get("[type,error.code]").Raw, `["error",400]`)
}

func TestNativeGenerateRoutesObeyTheLimit(t *testing.T) {
	t.Parallel()
	r := startRouter(t, "--max-model-len", "10")
	e := r.addEngineWith("a", routes{
		tokensPath: always(`{"choices":[{"index":0,"token_ids":[1,2],"finish_reason":"length"}],"usage":{"prompt_tokens":3,"completion_tokens":2},` +
			`"metrics":{"speculative_decoding":{"acceptance_histogram":[0,1],"num_draft_tokens":1,"num_accepted_draft_tokens":1}}}`),
		"/generate": always(`{"text":"x","meta_info":{"prompt_tokens":4,"completion_tokens":1,"finish_reason":{"type":"length"}}}`),
	})
	got := r.post(tokensPath, `{"token_ids":[1,2,3],"sampling_params":{"max_tokens":50,"min_tokens":9}}`).ok(t)
	expect(t, "metrics", got.get("metrics.[speculative_decoding.mean_acceptance_length,routing.workers]").Raw, `[2.0,["a"]]`)
	expect(t, "the body at the engine", e.lastRequest(tokensPath).body, `{"token_ids":[1,2,3],"sampling_params":{"max_tokens":7,"min_tokens":7}}`)
	r.post("/generate", `{"text":" word word word word"}`).ok(t)
	expect(t, "the budget at the engine", gjson.Get(e.lastRequest("/generate").body, "sampling_params").Raw, `{"max_new_tokens":6}`)
	for path, field := range map[string]string{tokensPath: "token_ids", "/generate": "input_ids"} {
		expect(t, "a long prompt", r.post(path, fmt.Sprintf(`{%q:[0,1,2,3,4,5,6,7,8,9]}`, field)).get("error.param").Str, "input_tokens")
	}
}

func TestARouteGoesOnlyToEnginesThatHaveIt(t *testing.T) {
	t.Parallel()
	r := startRouter(t, "--allow-route", "/v1/audio/speech")
	r.addEngine("without", sim.Config{Instant: true})
	expect(t, "before any engine has it", r.post("/v1/embeddings", `{"input":"hi"}`).status, 404)
	paths := []string{"/v1/embeddings", "/score", "/v1/rerank", "/classify", "/pooling", "/v1/audio/speech"}
	has := routes{"/sleep": always("{}"), "/v1/audio/transcriptions": always(`{"text":"heard"}`)}
	for _, path := range paths {
		has[path] = always(`{"data":[{"embedding":[0.5]}],"usage":{"prompt_tokens":1}}`)
	}
	e := r.addEngineWith("with", has, "--engine-api-key", "engine-secret")
	for range 4 {
		for _, path := range paths {
			expect(t, path, r.post(path, `{"input":"hi"}`).ok(t).worker(), "with")
		}
	}
	expect(t, "a control route", r.post("/sleep", "{}").status, 404)
	refused := start(t, "router", "--port", "0", "--allow-route", "/sleep")
	if refused.awaitExit() == 0 || !strings.Contains(refused.log(), "control") {
		t.Errorf("a control route was allowed: %s", refused.log())
	}

	heard, err := openAI(r.api).Audio.Transcriptions.New(t.Context(), openai.AudioTranscriptionNewParams{Model: "flotilla-sim", File: strings.NewReader("RIFF\x00\xff")})
	if err != nil || heard.Text != "heard" {
		t.Fatalf("transcription: %v, %v", heard, err)
	}
	upload := e.lastRequest("/v1/audio/transcriptions")
	expect(t, "the upload is whole", strings.Contains(upload.body, "RIFF\x00\xff") && strings.Contains(upload.header.Get("Content-Type"), "boundary="), true)
	expect(t, "the upload's credentials", upload.header.Get("Authorization"), "Bearer engine-secret")

	arrived, cancelled := make(chan struct{}), make(chan struct{})
	e.override("/v1/embeddings", func(_ http.ResponseWriter, request *http.Request) {
		close(arrived)
		<-request.Context().Done()
		close(cancelled)
	})
	leave := begin(t, r.api+"/v1/embeddings", `{"input":"hi"}`)
	<-arrived
	expect(t, "in flight", r.worker("with").Get("in_flight").Int(), 1)
	leave()
	<-cancelled
}
