//go:build llamacpp

package e2e

import (
	"crypto/rand"
	"fmt"
	"slices"
	"strings"
	"testing"
)

// llamaKeys starts a router for the named keys alice and bob, and for "shared", which has no name.
func llamaKeys(t *testing.T) *router {
	return startRouter(t, "--api-key", "shared", "--api-key-file", keyFile(t, "alice: {key: alice}\nbob: {key: bob}"))
}

// reused returns the most prompt tokens that any part of the reply says were cached.
func (r reply) reused() (tokens int64) {
	for _, document := range r.documents() {
		for _, count := range document.Get("[timings.cache_n,usage.cache_read_input_tokens,message.usage.cache_read_input_tokens," +
			"usage.input_tokens_details.cached_tokens,response.usage.input_tokens_details.cached_tokens]").Array() {
			tokens = max(tokens, count.Int())
		}
	}
	return tokens
}

func llamaPrompt(path, text string, fields ...string) string {
	fields = append(fields, `"max_tokens":1`)
	switch {
	case strings.HasSuffix(path, "/responses"):
		return fmt.Sprintf(`{"input":%q,%s}`, text, strings.Join(fields, ","))
	case path == messagesPath, strings.Contains(path, "/chat/"):
		return chat(text, fields...)
	}
	return completion(text, fields...)
}

func newPrompt() string { return rand.Text()[:8] + words(24) }

func TestLlamaCppKeepsKeysPromptsApart(t *testing.T) {
	engine := startLlama(t, 256)
	r := llamaKeys(t)
	worker := r.attach("a", engine.url)
	// The engine counts what it computes, so timing can tell no more than this does.
	reuses := func(r *router, key, path, text string, fields ...string) bool {
		t.Helper()
		const computed = "llamacpp:prompt_tokens_total"
		before := scrape(t, engine.url).sum(computed)
		told := r.post(path, llamaPrompt(path, text, fields...), bearer(key)...).ok(t).reused() >= 24
		expect(t, key+" was told of reuse on "+path, told, scrape(t, engine.url).sum(computed)-before < 24)
		return told
	}

	t.Run("on every route", func(t *testing.T) {
		for _, path := range []string{chatPath, completionPath, responsesPath, messagesPath, "/chat/completions", "/responses", "/completion", "/completions"} {
			for _, stream := range []string{`"stream":false`, withUsage} {
				secret := newPrompt()
				expect(t, path+": a new prompt is reused", reuses(r, "alice", path, secret, stream), false)
				expect(t, path+": bob reuses alice's", reuses(r, "bob", path, secret, stream), false)
				expect(t, path+": alice reuses her own", reuses(r, "alice", path, secret+" more", stream), true)
				expect(t, path+": the shared cache reuses theirs", reuses(r, "shared", path, secret, stream), false)
			}
		}
		secret := newPrompt()
		reuses(r, "shared", chatPath, secret)
		expect(t, "the shared cache reuses its own", reuses(r, "shared", chatPath, secret), true)
		expect(t, "alice reuses the shared cache", reuses(r, "alice", chatPath, secret), false)
	})

	fillBothSlots := func(r *router) string {
		secret := newPrompt()
		// The second has too little in common with the first to be given its slot.
		for _, text := range []string{secret + strings.Repeat(" internationally", 40), secret} {
			reuses(r, "alice", completionPath, text)
		}
		return secret
	}

	t.Run("whatever the client sends", func(t *testing.T) {
		for _, fields := range []string{
			`"cache_prompt":true,"id_slot":0`, `"cache_prompt":true,"id_slot":1`, `"id_slot":-1,"id\u005fslot":-1,"cache\u005fprompt":true`,
			`"n_cache_reuse":1`, `"n_keep":-1`, `"cache_salt":"alice"`,
		} {
			for _, path := range []string{completionPath, "/completion"} {
				expect(t, "reused with "+fields, reuses(r, "bob", path, fillBothSlots(r), fields), false)
			}
		}
		for _, path := range []string{"/completion", responsesPath, completionPath} {
			r.post(path, llamaPrompt(path, "hi", `"n":2,"best_of":2`), bearer("bob")...).refused(t, 400, "different API keys apart")
		}
		form := "--b\r\nContent-Disposition: form-data; name=\"prompt\"\r\n\r\nhi\r\n--b--\r\n"
		r.post("/completion", form, append(bearer("bob"), "Content-Type", "multipart/form-data; boundary=b")...).refused(t, 400, "JSON")
	})

	t.Run("a request that computes nothing wins no slot", func(t *testing.T) {
		for _, idle := range []string{`{"prompt":[[]]}`, `{"prompt":"a","grammar":"nonsense"}`} {
			secret := fillBothSlots(r)
			for range 2 {
				r.post("/completion", idle, bearer("bob")...)
			}
			expect(t, "reused after "+idle, reuses(r, "bob", completionPath, secret), false)
		}
	})

	t.Run("the RAM cache is not searched", func(t *testing.T) {
		secret := newPrompt()
		for _, text := range []string{secret, newPrompt(), newPrompt()} {
			post(t, engine.url+chatPath, llamaPrompt(chatPath, text, `"cache_prompt":false`)).ok(t)
		}
		expect(t, "reused in a chat", reuses(r, "bob", chatPath, secret), false)
		expect(t, "reused in a message", reuses(r, "shared", messagesPath, secret), false)
	})

	t.Run("beside a second worker of the engine", func(t *testing.T) {
		other := llamaKeys(t)
		other.attach("b", engine.url)
		for range 2 {
			reuses(r, "bob", completionPath, newPrompt())
		}
		expect(t, "reused", reuses(r, "bob", completionPath, fillBothSlots(other)), false)
	})

	t.Run("after the worker restarts", func(t *testing.T) {
		for _, key := range []string{"shared", "bob"} {
			secret := fillBothSlots(r)
			worker.kill()
			r.awaitState("a", "")
			worker = r.attach("a", engine.url)
			expect(t, key+" reuses alice's", reuses(r, key, completionPath, secret), false)
		}
	})

	t.Run("behind two routers with one key each", func(t *testing.T) {
		first := startRouter(t, "--api-key", "one")
		first.attach("a", engine.url)
		second := first.startPeer("--api-key", "two")
		second.awaitState("a", "ready")
		secret := newPrompt()
		reuses(first, "one", completionPath, secret)
		expect(t, "reused", reuses(second, "two", completionPath, secret), false)
	})

	t.Run("a fleet without named keys keeps the RAM cache", func(t *testing.T) {
		for _, flags := range [][]string{nil, {"--api-key", "only"}} {
			plain := startRouter(t, flags...)
			plain.attach("a", engine.url)
			secret := newPrompt()
			for _, text := range []string{secret, newPrompt(), newPrompt()} {
				reuses(plain, "only", completionPath, text)
			}
			expect(t, fmt.Sprint("reused with ", flags), reuses(plain, "only", completionPath, secret), true)
		}
	})
}

func TestLlamaCppsSlotIsFreeOfAClientThatStopsReading(t *testing.T) {
	engine := startLlamaOf(t, scriptedModel, 1024, "--parallel", "1")
	r := startRouter(t, "--write-timeout", "1h", "--api-key-file", keyFile(t, "alice: alice\nbob: bob"))
	r.attach("a", engine.url)
	// The answer is too large for the sockets' buffers.
	stalled := openStream(t, r.api+completionPath, completion("hi", `"stream":true,"ignore_eos":true,"max_tokens":700,"logprobs":200`), bearer("alice")...)
	r.post(completionPath, completion("hi", `"max_tokens":1`), bearer("bob")...).ok(t)
	stalled.until("[DONE]")
}

// With this pooling an embedding reuses a slot's tokens, and no field stops it.
func TestLlamaCppKeepsKeysEmbeddingsApart(t *testing.T) {
	engine := startLlama(t, 256, "--embeddings", "--pooling", "last", "--batch-size", "32", "--ubatch-size", "32")
	r := llamaKeys(t)
	r.attach("a", engine.url)
	secret := fmt.Sprintf(`{"input":%q}`, words(6*32))
	computes := func(key, path string) bool {
		const batches = "llamacpp:n_decode_total"
		before := scrape(t, engine.url).sum(batches)
		r.post(path, secret, bearer(key)...).ok(t)
		return scrape(t, engine.url).sum(batches)-before >= 6
	}
	expect(t, "alice's is computed", computes("alice", "/v1/embeddings"), true)
	expect(t, "alice's is computed again", computes("alice", "/v1/embeddings"), false)
	expect(t, "bob's is computed", computes("bob", "/embedding"), true)
	expect(t, "a completion of alice's reuses it", r.post(completionPath, llamaPrompt(completionPath, words(6*32)), bearer("alice")...).ok(t).reused(), 0)
	expect(t, "bob's is computed after that", computes("bob", "/v1/embeddings"), true)
}

func TestLlamaCppMessagesAreTheSameWithNamedKeys(t *testing.T) {
	engine := startLlamaOf(t, scriptedModel, 2048)
	r := llamaKeys(t)
	r.attach("a", engine.url)
	const (
		tools = `"tools":[{"name":"write_file","description":"Writes.","input_schema":{"type":"object","properties":{"path":{"type":"string"},"content":{"type":"string"},"mode":{"type":"integer"}}}},` +
			`{"name":"get_weather","input_schema":{"type":"object","properties":{"city":{"type":"string"},"days":{"type":"integer"}}}}]`
		history = `"system":[{"type":"text","text":"x-anthropic-billing-header: cch=1a2b3; Be"},{"type":"text","text":" brief."}],"messages":[{"role":"user","content":"Weather?"},` +
			`{"role":"assistant","content":[{"type":"thinking","thinking":"Hm."},{"type":"text","text":"Wait."},{"type":"tool_use","id":"1","name":"get_weather","input":{"city": "Z\u00fcrich"}}]},` +
			`{"role":"user","content":[{"type":"tool_result","tool_use_id":"1","content":[{"type":"text","text":"Rain."}]},{"type":"text","text":"And now?"}]}]`
		note = `"messages":[{"role":"user","content":"Take a note."}]`
	)
	for _, fields := range []string{
		note + `,"max_tokens":200`, note + `,"max_tokens":3`, note + `,"max_tokens":200,` + tools, history + `,"max_tokens":200,` + tools,
		note + `,"max_tokens":200,"stop_sequences":["zzz"],"system":"Be brief.",` + tools, note + `,"max_tokens":200,"tool_choice":{"type":"any"},` + tools,
	} {
		for _, stream := range []string{`"stream":false`, `"stream":true`} {
			body := fmt.Sprintf(`{"model":"scripted","temperature":0,%s,%s}`, fields, stream)
			direct, routed := post(t, engine.url+messagesPath, body).ok(t), r.post(messagesPath, body, bearer("alice")...).ok(t)
			if found := differences(direct, routed); len(found) > 0 {
				t.Errorf("%s: %q", body, found)
			}
			summary := func(r reply) (text string) {
				var counts []int64 // the engine tells one, and we repeat it at the end as Anthropic does
				for _, document := range r.documents() {
					text += document.Get("delta.partial_json").Str + document.Get("delta.thinking").Str + document.Get("content.#.[thinking,name,input]|@ugly").Raw
					if usage := document.Get("[usage,message.usage].0"); usage.Get("input_tokens").Exists() {
						counts = append(counts, usage.Get("input_tokens").Int()+usage.Get("cache_read_input_tokens").Int())
					}
				}
				return text + fmt.Sprint(slices.Compact(counts))
			}
			expect(t, "the prompt's tokens, the thoughts and the calls of "+body, summary(routed), summary(direct))
		}
	}
}
