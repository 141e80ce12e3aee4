package e2e

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"compress/zlib"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"
	"github.com/tidwall/gjson"

	"flotilla/worker/sim"
)

func compressed(encoding, text string) []byte {
	var out bytes.Buffer
	var writer io.WriteCloser
	switch encoding {
	case "gzip":
		writer = gzip.NewWriter(&out)
	case "deflate":
		writer = zlib.NewWriter(&out)
	default:
		writer, _ = zstd.NewWriter(&out)
	}
	_, _ = io.WriteString(writer, text)
	_ = writer.Close()
	return out.Bytes()
}

// rawClient writes a request by hand, and all of it before it reads.
type rawClient struct {
	t *testing.T
	net.Conn
	replies *bufio.Reader
}

func (r *router) dial(text string) *rawClient {
	r.t.Helper()
	conn, err := net.Dial("tcp", strings.TrimPrefix(r.api, "http://"))
	if err != nil {
		r.t.Fatal(err)
	}
	r.t.Cleanup(func() { _ = conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(patience))
	return (&rawClient{r.t, conn, bufio.NewReaderSize(conn, 16)}).send(text)
}

// head returns the start of a request whose body has this length.
func head(path string, length int, headers ...string) string {
	return strings.Join(append([]string{"POST " + path + " HTTP/1.1", "Host: test", fmt.Sprint("Content-Length: ", length)}, headers...), "\r\n") + "\r\n\r\n"
}

func (c *rawClient) send(text string) *rawClient {
	c.t.Helper()
	if _, err := io.WriteString(c, text); err != nil {
		c.t.Fatal(err)
	}
	return c
}

func (c *rawClient) reply() reply {
	c.t.Helper()
	response, err := http.ReadResponse(c.replies, nil)
	if err != nil {
		c.t.Fatal(err)
	}
	defer func() { _ = response.Body.Close() }()
	return readReply(c.t, response)
}

func (r *router) awaitNothingHeld() {
	r.t.Helper()
	await(r.t, func() error { return differs("bytes held", r.scrape().sum("flotilla_held_bytes"), 0) })
}

func TestOrdinaryVariationsOfARequestWork(t *testing.T) {
	t.Parallel()
	r := startRouter(t)
	e := r.addEngine("a", sim.Config{Instant: true, Model: "/models/m"})
	body := chat("héllo"+words(3000), `"max_tokens":4`)
	want := post(t, e.url+chatPath, body).ok(t).text()
	same := func(what string, got reply) {
		t.Helper()
		expect(t, what, fmt.Sprint(got.status, got.text()), fmt.Sprint(200, want))
	}

	for _, encoding := range []string{"gzip", "deflate", "zstd"} {
		same(encoding, do(t, httpClient, newPost(t, r.api+chatPath, compressed(encoding, body), "Content-Encoding", encoding)))
	}
	chunked := newPost(t, r.api+chatPath, []byte(body))
	chunked.ContentLength = -1
	same("chunked", do(t, httpClient, chunked))
	for _, contentType := range []string{"application/json; charset=UTF-8", "text/plain", "application/x-www-form-urlencoded"} {
		same(contentType, r.post(chatPath, body, "Content-Type", contentType))
	}
	same("a byte-order mark", r.post(chatPath, "\uFEFF"+body))
	expect(t, "the body at the engine", e.lastRequest(chatPath).body, body)
	for _, path := range []string{"/v1/chat/completions/", "//v1/chat/completions", "/v1//chat///completions//", chatPath + "?api-version=1"} {
		same(path, r.post(path, body))
	}
	for _, path := range []string{"/v1/models//models/m", "//v1//models//models/m"} {
		expect(t, path, get(t, r.api+path).get("id").Str, "/models/m")
	}
	expect(t, "the list", get(t, r.api+"/v1/models/").get("data.0.id").Str, "/models/m")
	nulls := `"model":null,"n":null,"best_of":null,"seed":null,"stop":null,"priority":null,"stream_options":null,"max_completion_tokens":null,"min_tokens":null`
	same("nulls", r.post(chatPath, chat("héllo"+words(3000), `"max_tokens":4,"stream":null`, nulls)))
	same("nulls in a stream", r.post(chatPath, chat("héllo"+words(3000), `"max_tokens":4,"stream":true`, nulls)))

	asking := r.dial(head(chatPath, len(body), "Expect: 100-continue"))
	expect(t, "the answer to Expect", asking.reply().status, 100)
	same("a body after it, with no content type", asking.send(body).reply())

	cleartext := &http.Transport{Protocols: &http.Protocols{}}
	cleartext.Protocols.SetUnencryptedHTTP2(true)
	defer cleartext.CloseIdleConnections()
	same("HTTP/2 without TLS", do(t, &http.Client{Transport: cleartext}, newPost(t, r.api+chatPath, []byte(body))))
	r.awaitNothingHeld()
}

func TestARefusalNamesTheLimitAndItsFlag(t *testing.T) {
	t.Parallel()
	const limit = 1 << 20
	r := startRouter(t, "--max-payload-size", fmt.Sprint(limit), "--max-sequences", "6")
	e := r.addEngine("a", sim.Config{Instant: true})
	padded := func(size int) string { return chat("hi") + strings.Repeat(" ", size-len(chat("hi"))) }
	for size, status := range map[int]int{limit: 200, limit + 1: 413} {
		chunked := newPost(t, r.api+chatPath, []byte(padded(size)))
		chunked.ContentLength = -1
		for what, request := range map[string]*http.Request{
			"plain": newPost(t, r.api+chatPath, []byte(padded(size))), "chunked": chunked,
			"gzip": newPost(t, r.api+chatPath, compressed("gzip", padded(size)), "Content-Encoding", "gzip"),
			"zstd": newPost(t, r.api+chatPath, compressed("zstd", padded(size)), "Content-Encoding", "zstd"),
		} {
			expect(t, fmt.Sprint(what, " of ", size), do(t, httpClient, request).status, status)
		}
	}
	r.dial(head(chatPath, 8*limit)+padded(8*limit)).reply().refused(t, 413, "1048576 bytes, which the router's --max-payload-size")
	r.dial(head(chatPath, 1<<40, "Expect: 100-continue")).reply().refused(t, 413, "--max-payload-size")
	r.post(chatPath, chat("hi"), "Cookie", strings.Repeat("x", 31<<10)).ok(t)
	r.post(chatPath, chat("hi"), "Cookie", strings.Repeat("x", 33<<10)).refused(t, 431, "32768 bytes, which the router's --max-header-size")
	r.post(completionPath, `{"prompt":["a","b"],"n":3}`).ok(t)

	e.override(completionPath, answer(500, "text/plain", "it reached the engine"))
	for body, says := range map[string]string{
		`{"prompt":["a","b"],"n":4}`:                       "6 sequences in one request, which the router's --max-sequences",
		`{"prompt":["a","b","c","d","e","f",7]}`:           "--max-sequences",
		`{"prompt":"a","n":"1e18","use_beam_search":true}`: "--max-sequences",
		`{"prompt":"a","n":1,"\u006e":7}`:                  "--max-sequences",
		`{"prompt":` + strings.Repeat("[", 100_000):        "256 levels",
		`{` + strings.Repeat(`"a":1,`, 5000) + `"b":1}`:    "4096 keys",
		`{"model":"` + strings.Repeat("m", 5000) + `"}`:    "`model` is over the limit of 4096 bytes",
		"\xff\xfe{\x00}\x00":                               "UTF-8",
		"":                                                 "not a JSON object",
	} {
		r.post(completionPath, body).refused(t, 400, says)
	}
	r.post(completionPath, completion("hi"), "Content-Encoding", "br").refused(t, 415, "gzip")
	r.post(completionPath, completion("hi"), "Content-Encoding", "gzip").refused(t, 400, "gzip: invalid header")
	r.post(completionPath, string(compressed("gzip", completion("hi"))[:20]), "Content-Encoding", "gzip").refused(t, 400, "unexpected EOF")
	r.post(completionPath, string(compressed("gzip", completion("hi")))).refused(t, 400, "Content-Encoding: gzip")
	r.awaitNothingHeld()
}

func TestNoSpellingOfAKeyGetsPastTheFleetLimit(t *testing.T) {
	t.Parallel()
	r := startRouter(t, "--max-model-len", "64")
	e := r.addEngine("a", sim.Config{Instant: true})
	for _, fields := range []string{
		`"max_tokens":1,"max_tokens":500`, `"max_tokens":500,"max_tokens":null,"max_tokens":500`, `"max_tokens":1,"max_t\u006fkens":500`,
		`"max_tokens":"500"`, `"max_tokens":5e2`, `"max_tokens":500.0`,
	} {
		got := r.post(completionPath, completion(words(10), `"ignore_eos":true`, fields)).ok(t)
		expect(t, fields, got.get("usage.total_tokens").Int(), 64)
		// An engine that takes the first of two equal keys reads the same.
		expect(t, fields+" at the engine", gjson.Get(e.lastRequest(completionPath).body, "max_tokens").Raw, "54")
	}
	r.post(completionPath, fmt.Sprintf(`{"prompt":"a","pr\u006fmpt":%q}`, words(100))).refused(t, 400, "maximum context length is 64")
	got := r.post(completionPath, fmt.Sprintf(`{"prompt":%q,"prompt":" a","max_tokens":1}`, words(100))).ok(t)
	expect(t, "the prompt that counts", gjson.Get(e.lastRequest(completionPath).body, "prompt").Str+got.get("usage.prompt_tokens").Raw, " a1")
}

func TestASlowSenderAndADeafReaderAreLetGo(t *testing.T) {
	t.Parallel()
	r := startRouter(t, "--read-timeout", "3s", "--write-timeout", "3s")
	e := r.addEngine("a", sim.Config{Instant: true})
	slow, headless := r.dial(head(chatPath, 100)+"{"), r.dial("POST /v1/")
	e.override(chatPath, flood)
	e.override(completionPath, answer(200, "application/json", `{"choices":[{"index":0,"text":"`+strings.Repeat("x", 8<<20)+`"}]}`))
	for path, body := range map[string]string{chatPath: chat("hi", `"stream":true`), completionPath: completion("hi")} {
		if _, err := r.dial(head(path, len(body)) + body).replies.Peek(1); err != nil {
			t.Fatal(err)
		}
	}
	slow.reply().refused(t, 408, "3s, which the router's --read-timeout")
	_, err := io.ReadAll(headless.replies)
	expect(t, "the end of a connection without headers", err, nil)
	r.awaitIdle()
	r.awaitNothingHeld()
}

// flood streams until its client leaves.
func flood(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", "text/event-stream")
	event := "data: " + chatChunk(`{"content":"`+strings.Repeat("x", 1<<10)+`"}`) + "\n\n"
	for err := error(nil); err == nil; {
		_, err = io.WriteString(w, event)
	}
}

func TestLargeRequestsCannotTakeAllTheMemory(t *testing.T) {
	t.Parallel()
	r := startRouter(t, "--max-held-bytes", fmt.Sprint(8<<20))
	e := r.addEngine("a", sim.Config{Instant: true})
	large := chat("hi") + strings.Repeat(" ", 5<<19)
	// What a client only announces takes no room.
	var idle []*rawClient
	for range 10 {
		idle = append(idle, r.dial(head(chatPath, len(large))+"{"))
	}
	e.inject(`{"hold":true}`)
	first, second := r.dial(head(chatPath, len(large))+large), r.dial(head(chatPath, len(large))+large)
	e.awaitStat("running", 2)
	third := r.dial(head(chatPath, len(large)) + large).reply()
	third.refused(t, 429, "--max-held-bytes of 8388608")
	expect(t, "Retry-After", third.header.Get("Retry-After"), "1")
	r.post("/tokenize", completion("a small request")).ok(t)
	r.post(chatPath, strings.Repeat(" ", 7<<20)).refused(t, 413, "--max-held-bytes")

	e.override("/detokenize", answer(200, "application/json", `{"prompt":"`+strings.Repeat("x", 4<<20)+`"}`))
	r.post("/detokenize", `{"tokens":[1]}`).refused(t, 429, "--max-held-bytes")
	e.inject(`{}`)
	first.reply().ok(t)
	second.reply().ok(t)
	for _, client := range idle {
		_ = client.Close()
	}
	r.awaitNothingHeld()
	r.post("/detokenize", `{"tokens":[1]}`).ok(t)
	// Each sample is a copy of the body, so fewer run at once.
	expect(t, "samples", r.post(chatPath, chat("hi", `"n":8`)+strings.Repeat(" ", 1<<20)).ok(t).get("choices.#").Int(), 8)
	r.awaitNothingHeld()
	expect(t, "state", r.worker("a").Get("[state,resting]").Raw, `["ready"]`)
}

func TestTextFromOutsideStaysText(t *testing.T) {
	t.Parallel()
	const model = "m\"} 1\nforged_total{a=\"<script>\\"
	r := startRouter(t)
	e := r.addEngine("a", sim.Config{Instant: true, Model: model})
	got := r.post(chatPath, chat("hi"), "X-Request-Id", "tab\tand \xff").ok(t)
	expect(t, "a made id", len(got.header.Get("X-Request-Id")), 32)
	expect(t, "the model in the log", r.awaitLog("request").Get("model").Str, strings.ReplaceAll(model, "\n", `\n`))
	for _, format := range acceptedFormats {
		page := scrape(t, r.admin, "Accept", format)
		expect(t, "forged series", len(page.samples("forged_total")), 0)
		expect(t, "the model's series", page.sum("vllm:request_prompt_tokens_count", `model_name="m\"} 1\\nforged_total{a=\"<script>\\"`), 1)
	}
	missing := get(t, r.api+"/%3Cscript%3E%0d%0aSet-Cookie:x")
	expect(t, "a missing route", fmt.Sprint(missing.status, missing.header["Set-Cookie"], strings.Contains(missing.body, "<"), missing.header["X-Content-Type-Options"]), "404 [] false [nosniff]")
	e.override(chatPath, answer(400, "text/html", "<script>alert(1)</script>"))
	expect(t, "an engine's page", r.post(chatPath, chat("hi")).header.Get("Content-Security-Policy"), "sandbox; default-src 'none'")
}

func TestAMalformedEngineReplyFailsOnlyItsOwnRequest(t *testing.T) {
	t.Parallel()
	r := startRouter(t, "--max-attempts", "1")
	e := r.addEngine("a", sim.Config{Instant: true})
	for _, text := range []string{
		``, `null`, `{`, "\x00\xff", `{"choices":7,"usage":[]}`, `{"choices":[null,7,{"index":-1e99,"delta":[],"token_ids":[-1,"x"]}]}`,
		`{"choices":[{"index":0,"finish_reason":"\ud800"}],"usage":{"prompt_tokens":-5,"completion_tokens":1e300,"prompt_tokens_details":{"cached_tokens":-9}},` +
			`"metrics":{"time_to_first_token_ms":-1e300,"generation_time_ms":"x","speculative_decoding":{"num_spec_tokens":1e9,"num_draft_tokens":-4,"acceptance_histogram":[-1,{}]}}}`,
		`{"error":{"code":99999}}`, strings.Repeat("[", 1000),
	} {
		for body, handler := range map[string]http.HandlerFunc{
			chat("hi"): answer(200, "application/json", text), chat("hi", `"n":2`): answer(200, "application/json", text),
			chat("hi", withUsage):          answer(200, "text/event-stream", "data: "+text+"\n\ndata: [DONE]\n\n"),
			chat("hi", withUsage, `"n":2`): answer(200, "text/event-stream", "data: "+text+"\n\ndata: [DONE]\n\n"),
		} {
			e.override(chatPath, handler)
			r.post(chatPath, body)
		}
		r.post(completionPath, completion("hi")).ok(t)
	}
	r.scrape()
	r.awaitIdle()
	r.awaitNothingHeld()
	expect(t, "a panic in a handler", strings.Contains(r.log(), "panic"), false)
}
