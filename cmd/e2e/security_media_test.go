package e2e

import (
	"testing"

	"github.com/tidwall/gjson"

	"flotilla/worker/sim"
)

// No test model takes media, so this shows only what an engine is sent.
func TestKeysDoNotShareAMediaID(t *testing.T) {
	e := startEngine(t, sim.Config{Instant: true})
	r := startRouter(t, "--api-key-file", keyFile(t, "bob: bob\ncarol: carol"))
	r.attach("a", e.url)
	const body = `{"max_tokens":1,"messages":[{"role":"user","content":[{"type":"image_url","image_url":{"url":"data:,"},"uuid":"1"}]}]}`
	sent := func(path, key string) string {
		r.post(path, body, bearer(key)...)
		return gjson.Get(e.lastRequest(path).body, "messages.0.content.0.uuid").Str
	}
	bobs := sent(chatPath, "bob")
	expect(t, "the engine gets the client's own id", bobs == "1" || bobs == "", false)
	expect(t, "bob's id in a count", sent("/tokenize", "bob"), bobs)
	expect(t, "carol's id is bob's", sent(chatPath, "carol") == bobs, false)
}
