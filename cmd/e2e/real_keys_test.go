//go:build vllm || sglang

package e2e

import (
	"bufio"
	"crypto/rand"
	"fmt"
	"net/http"
	"strings"
	"testing"
)

// startKeyedFleet puts a real engine behind two routers, which know the keys alice, bob and carol.
// Only alice has terms.
func startKeyedFleet(t *testing.T, url string) (r, peer *router) {
	flags := []string{"--api-key-file", keyFile(t,
		"alice: {key: alice, cache-salt: alices-salt, best-priority: 5}\nbob: bob\ncarol: carol")}
	r = startRouter(t, flags...)
	r.attach("a", url)
	peer = r.startPeer(flags...)
	peer.awaitState("a", "ready")
	return r, peer
}

// checkSaltsKeepCachesApart sends a new prompt on each path. cached makes the call that
// it is given, and returns how many of its tokens the engine had.
func checkSaltsKeepCachesApart(t *testing.T, url string, cached func(call func() reply) int64, paths ...string) {
	r, peer := startKeyedFleet(t, url)
	// A block of vLLM's cache on a CPU, and more than a chat template.
	const block = 128
	for _, path := range paths {
		prompt := rand.Text() + words(block)
		fields := map[string]string{
			chatPath:              fmt.Sprintf(`"messages":[{"role":"user","content":%q}],"max_tokens":1`, prompt),
			messagesPath:          fmt.Sprintf(`"messages":[{"role":"user","content":%q}],"max_tokens":1,"model":%q`, prompt, get(t, url+"/v1/models").get("data.0.id").Str),
			completionPath:        fmt.Sprintf(`"prompt":%q,"max_tokens":1`, prompt),
			responsesPath:         fmt.Sprintf(`"input":%q,"max_output_tokens":4`, prompt),
			tokensPath:            `"token_ids":` + post(t, url+"/tokenize", completion(prompt)).get("tokens").Raw + `,"sampling_params":{"max_tokens":1}`,
			"/invocations":        fmt.Sprintf(`"messages":[{"role":"user","content":%q}],"max_tokens":1`, prompt),
			chatPath + "/batch":   fmt.Sprintf(`"messages":[[{"role":"user","content":%q}]],"max_tokens":1`, prompt),
			"/generative_scoring": fmt.Sprintf(`"query":%q,"items":["a"],"label_token_ids":[1,2]`, prompt),
			"/generate":           fmt.Sprintf(`"text":%q,"sampling_params":{"max_new_tokens":1}`, prompt),
		}[path]
		hits := func(r *router, key, salt string) bool {
			return cached(func() reply { return r.post(path, `{`+fields+`,"cache_salt":`+salt+`}`, bearer(key)...).ok(t) }) >= block
		}
		expect(t, path+": a new prompt is cached", hits(r, "alice", `"one"`), false)
		expect(t, path+": it is cached for the same key", hits(r, "alice", `"another"`), true)
		expect(t, path+": it is cached for another key that gives the first one's salt", hits(r, "bob", `"alices-salt"`), false)
		expect(t, path+": it is cached for a key with no salt in the file", hits(r, "bob", "null"), false)
		expect(t, path+": it is cached for that key on another router", hits(peer, "bob", "null"), true)
		expect(t, path+": it is cached for another such key", hits(r, "carol", "null"), false)
	}
}

// checkPriorityIsCapped needs an engine that runs one request at a time, lowest priority
// first. A capped request waits there with two that were sent to the engine itself.
func checkPriorityIsCapped(t *testing.T, url string, load func() (running, waiting int64), asks ...string) {
	r, _ := startKeyedFleet(t, url)
	awaitLoad := func(running, waiting int) {
		await(t, func() error { return differs("running and waiting", fmt.Sprint(load()), fmt.Sprint(running, waiting)) })
	}
	const long = `"stream":true,"ignore_eos":true,"max_tokens":240`
	begun := make(chan string, 3)
	// Each holds the engine until it has told of its first token.
	contend := func(name, base, ask string) {
		response, err := send(t.Context(), http.MethodPost, base+completionPath, completion("Once", long, ask), bearer("alice")...)
		if err != nil {
			begun <- err.Error()
			return
		}
		defer func() { _ = response.Body.Close() }()
		for lines := bufio.NewScanner(response.Body); lines.Scan(); {
			if strings.Contains(lines.Text(), `"text"`) {
				begun <- name
				return
			}
		}
		begun <- name + " got " + response.Status + " and no token"
	}
	for _, ask := range asks {
		awaitLoad(0, 0)
		holder := openStream(t, url+completionPath, completion("Once", long, `"priority":0`))
		holder.until(`"text"`)
		go contend("capped", r.api, ask)
		awaitLoad(1, 1)
		go contend("six", url, `"priority":6`)
		go contend("four", url, `"priority":4`)
		awaitLoad(1, 3)
		holder.close()
		expect(t, "the order with "+ask, <-begun+" "+<-begun+" "+<-begun, "four capped six")
	}
	awaitLoad(0, 0)
}

func checkResponsesAreOwned(t *testing.T, url string) {
	r, peer := startKeyedFleet(t, url)
	made := r.post(responsesPath, `{"input":"Name a city.","max_output_tokens":6}`, bearer("alice")...).ok(t)
	stored := responsesPath + "/" + made.get("id").Str
	followUp := fmt.Sprintf(`{"input":"And?","max_output_tokens":4,"previous_response_id":%s}`, made.get("id").Raw)
	expect(t, "a fetch by another key", get(t, peer.api+stored, bearer("bob")...).status, http.StatusNotFound)
	expect(t, "a follow-up by another key", peer.post(responsesPath, followUp, bearer("bob")...).status, http.StatusNotFound)
	expect(t, "the fetched text", get(t, peer.api+stored, bearer("alice")...).ok(t).get("output.0.content.0.text").Raw, made.get("output.0.content.0.text").Raw)
	history := peer.post(responsesPath, followUp, bearer("alice")...).ok(t).get("usage.input_tokens").Int()
	expect(t, "the follow-up has its history", history > made.get("usage.input_tokens").Int(), true)

	const background = `{"input":"Count from 1 to 500: 1, 2, 3,","temperature":0,"background":true,"ignore_eos":true,"max_output_tokens":190}`
	cancel := responsesPath + "/" + r.post(responsesPath, background, bearer("alice")...).ok(t).get("id").Str + "/cancel"
	expect(t, "a cancel by another key", peer.post(cancel, "", bearer("bob")...).status, http.StatusNotFound)
	expect(t, "a cancel by its own", peer.post(cancel, "", bearer("alice")...).ok(t).get("status").Str, "cancelled")
}
