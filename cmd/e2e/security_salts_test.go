package e2e

import (
	"net/http"
	"strconv"
	"testing"

	"github.com/tidwall/gjson"

	"flotilla/worker/sim"
)

// isCachedFor sends the prompt, and reports whether the engine had it.
func (r *router) isCachedFor(key, prompt string, fields ...string) bool {
	r.t.Helper()
	got := r.post(completionPath, completion(prompt, append(fields, `"max_tokens":1`)...), bearer(key)...).ok(r.t)
	return got.get("usage.prompt_tokens_details.cached_tokens").Int() > 0
}

func saltField(salt string) string { return `"cache_salt":` + strconv.Quote(salt) }

func TestEachKeyHasACacheOfItsOwnOnEveryRouter(t *testing.T) {
	t.Parallel()
	const team = "\ncarol: {key: carol, cache-salt: team}\ndave: {key: dave, cache-salt: team}"
	r := startRouter(t, "--api-key", "one,two", "--api-key-file", keyFile(t, "alice: alice\nbob: bob"+team))
	e := r.addEngine("a", sim.Config{Instant: true})
	peer, open := r.startPeer("--api-key-file", keyFile(t, "alice: renewed")), r.startPeer()
	peer.awaitState("a", "ready")
	open.awaitState("a", "ready")
	prompt := words(100)

	expect(t, "a new prompt is cached", r.isCachedFor("alice", prompt), false)
	stolen := saltField(gjson.Get(e.lastRequest(completionPath).body, "cache_salt").Str)
	expect(t, "for the same name on another router", peer.isCachedFor("renewed", prompt), true)
	for _, key := range []string{"bob", "carol", "one", "two"} {
		expect(t, "for "+key, r.isCachedFor(key, prompt), false)
	}
	expect(t, "for a name that is told to share", r.isCachedFor("dave", prompt), true)
	expect(t, "for another name that gives the salt", r.isCachedFor("bob", prompt, stolen), false)
	expect(t, "for a key without a name that gives a chosen salt", r.isCachedFor("one", prompt, saltField("team")), false)
	expect(t, "for a client without a key that gives the salt", open.isCachedFor("", prompt, stolen), false)

	expect(t, "for a user of the same key with a salt", r.isCachedFor("alice", prompt, saltField("user")), false)
	expect(t, "for that user again", r.isCachedFor("alice", prompt, saltField("user")), true)
	expect(t, "for another key's user with that salt", r.isCachedFor("bob", prompt, saltField("user")), false)
	open.isCachedFor("", prompt, saltField("user"))
	expect(t, "the salt of a client without a key", gjson.Get(e.lastRequest(completionPath).body, "cache_salt").Str, "user")
}

func TestKeysShareACacheWhenToldTo(t *testing.T) {
	t.Parallel()
	r := startRouter(t, "--share-prefix-cache", "--api-key", "one", "--api-key-file", keyFile(t, "alice: alice\nbob: {key: bob, cache-salt: own}"))
	r.addEngine("a", sim.Config{Instant: true})
	prompt := words(100)
	r.isCachedFor("bob", prompt)
	expect(t, "cached for a key that gives a chosen salt", r.isCachedFor("alice", prompt, saltField("own")), false)
	expect(t, "cached outside the chosen salt", r.isCachedFor("alice", prompt), false)
	expect(t, "cached for another key", r.isCachedFor("one", prompt), true)
}

func TestTheKeysOfTwoRoutersAreKeptApartOnAnEngineWithoutSalts(t *testing.T) {
	t.Parallel()
	e := startPlainEngine(t, 256)
	e.override(chatPath, answer(http.StatusOK, "application/json", `{"choices":[{"finish_reason":"stop"}]}`)) // whatever the cache_salt
	r := startRouter(t, "--api-key", "one")
	r.attach("a", e.url, "--max-model-len", "256")
	same, other := r.startPeer("--api-key", "one"), r.startPeer("--api-key", "two")
	same.awaitState("a", "ready")
	other.awaitState("a", "ready")

	r.post(chatPath, chat("hi"), bearer("one")...).ok(t)
	same.post(chatPath, chat("hi", saltField("user")), bearer("one")...).ok(t)
	other.post(chatPath, chat("hi"), bearer("two")...).refused(t, http.StatusBadRequest, "different API keys apart")
	r.post(chatPath, chat("hi"), bearer("one")...).refused(t, http.StatusBadRequest, "different API keys apart")
	other.stop()
	await(t, func() error {
		return differs("the status once the other has left", r.post(chatPath, chat("hi"), bearer("one")...).status, http.StatusOK)
	})
}

// Were it otherwise, the worker that a guess goes to would tell whether it is right.
func TestRoutersExpectAPrefixOnlyForTheKeyThatLeftIt(t *testing.T) {
	t.Parallel()
	keys := []string{"--api-key-file", keyFile(t, "alice: alice\nbob: bob\ncarol: carol"), "--sse-keep-alive-interval", "10ms"}
	r := startRouter(t, keys...)
	e := r.addEngine("a", sim.Config{Instant: true})
	prompt := words(2000)
	r.isCachedFor("alice", prompt)
	peer := r.startPeer(keys...) // which learns of the prefix from the worker
	peer.awaitState("a", "ready")

	expectsAHit := func(r *router, key string) bool {
		events := make(chan string, 2)
		e.override(completionPath, streamFrom(events))
		held := openStream(t, r.api+completionPath, completion(prompt, `"stream":true`), bearer(key)...)
		var toPrefill int64
		await(t, func() error { // the other router's last request may still count
			worker := r.worker("a")
			toPrefill = worker.Get("queued_tokens").Int()
			return differs("load", worker.Get("[in_flight,sequences]").Raw, "[1,1]")
		})
		held.close()
		close(events)
		r.awaitIdle()
		return toPrefill < 1000
	}
	expect(t, "a hit is expected for the same key", expectsAHit(r, "alice"), true)
	expect(t, "for another key", expectsAHit(r, "bob"), false)
	expect(t, "for the same key on another router", expectsAHit(peer, "alice"), true)
	expect(t, "for another key there", expectsAHit(peer, "carol"), false)
}
