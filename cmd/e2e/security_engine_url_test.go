package e2e

import (
	"strings"
	"testing"

	"flotilla/worker/sim"
)

func TestATokenInAnEngineURLGoesToTheEngineAlone(t *testing.T) {
	t.Parallel()
	r, e := startRouter(t), startEngine(t, sim.Config{Instant: true})
	worker := r.attach("a", strings.Replace(e.url, "//", "//hush@", 1))
	r.post(chatPath, chat("hi")).ok(t)
	expect(t, "what the engine got", e.lastRequest(chatPath).header.Get("Authorization"), "Basic aHVzaDo=")
	e.crash()
	r.awaitState("a", "unhealthy")
	for where, text := range map[string]string{"the worker's log": worker.log(), "the router's log": r.log(), "the status": get(t, r.admin+"/status").ok(t).body} {
		expect(t, "the token is in "+where, strings.Contains(text, "hush"), false)
	}
	expect(t, "the URL that is shown", r.worker("a").Get("url").Str, e.url)
}
