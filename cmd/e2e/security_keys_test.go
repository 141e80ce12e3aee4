package e2e

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"flotilla/internal/protocol"
	"flotilla/worker/sim"
)

// writeFile replaces a file whole, as a Kubernetes secret is.
func writeFile(t *testing.T, path, content string) string {
	t.Helper()
	if err := os.WriteFile(path+".new", []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	if err := os.Rename(path+".new", path); err != nil {
		t.Fatal(err)
	}
	return path
}

func keyFile(t *testing.T, content string) string {
	t.Helper()
	return writeFile(t, filepath.Join(t.TempDir(), "keys.yaml"), content)
}

func bearer(key string) []string { return []string{"Authorization", "Bearer " + key} }

// refused requires an error of this status whose message holds the text.
func (r reply) refused(t *testing.T, status int, says string) {
	t.Helper()
	if r.status != status || !strings.Contains(r.get("error.message").Str, says) {
		t.Errorf("got %d %.400s, want %d with %q", r.status, r.body, status, says)
	}
}

func TestKeysGuardEveryRouteButTheProbes(t *testing.T) {
	t.Parallel()
	r := startRouter(t, "--log-level", "debug", "--api-key", "first-hush", "--api-key", "second-hush",
		"--api-key-file", keyFile(t, "alice: named-hush"), "--allow-route", "/v1/audio/speech")
	e := r.addEngine("a", sim.Config{Instant: true})
	closed := append(protocol.Routes(), protocol.Route{Method: "POST", Path: "/v1/audio/speech"})
	for _, path := range []string{"/v1/models", "/v1/models/flotilla-sim", "/metrics", "/nowhere", "/health/../metrics", "//v1//models/"} {
		closed = append(closed, protocol.Route{Method: "GET", Path: path})
	}
	for _, route := range closed {
		for _, headers := range [][]string{nil, bearer("wrong-hush"), bearer(""), bearer("alice"), {"X-Api-Key", "first-hus"}, {"Authorization", "Basic first-hush"}} {
			got, err := call(t.Context(), route.Method, r.api+strings.Replace(route.Path, "{id}", "x", 1), chat("hi"), headers...)
			if err != nil {
				t.Fatal(err)
			}
			got.refused(t, 401, "API key")
		}
	}
	expect(t, "calls to workers", r.scrape().sum("flotilla_attempts_total"), 0)
	expect(t, "refusals", r.scrape().sum("flotilla_refusals_total", `reason="unauthorized"`), float64(6*len(closed)))
	for _, path := range []string{"/health", "/readiness", "/liveness"} {
		get(t, r.api+path).ok(t)
	}

	for _, headers := range [][]string{
		bearer("first-hush"), {"Authorization", "bearer  second-hush"}, {"X-Api-Key", "named-hush"}, {"X-Api-Key", "first-hush", "Authorization", "Bearer EMPTY"},
	} {
		r.post(chatPath, chat("hi"), headers...).ok(t)
		if seen := fmt.Sprint(e.lastRequest(chatPath)); strings.Contains(seen, "hush") {
			t.Errorf("the engine saw a key: %s", seen)
		}
	}
	await(t, func() error { return differs("requests logged", len(r.logLines("request")), 4) })
	expect(t, "the name in the log", r.logLines("request")[2].Get("key_name").Str, "alice")
	if all := r.log() + e.worker.log() + string(r.scrape()); strings.Contains(all, "hush") {
		t.Errorf("a key was shown:\n%s", all)
	}
}

func TestTheKeyFileIsFollowedAndABadOneOpensNothing(t *testing.T) {
	t.Parallel()
	file := keyFile(t, "alice: old")
	r := startRouter(t, "--api-key-file", file)
	status := func(key string) int { return get(t, r.api+"/v1/models", bearer(key)...).status }
	writeFile(t, file, "alice: new")
	await(t, func() error { return differs("the new key's status", status("new"), 200) })
	expect(t, "the old key's status", status("old"), 401)

	writeFile(t, file, "")
	fault := r.awaitLog("could not reload; keeping what was loaded before").Get("error").Str
	expect(t, "the fault names file and line", strings.HasPrefix(fault, file+":1: "), true)
	expect(t, "the kept key's status", status("new"), 200)
	expect(t, "no key's status", status(""), 401)
	expect(t, "a start with it", start(t, "router", "--port", "0", "--admin-port", "0", "--gossip-port", "0", "--api-key-file", file).awaitExit(), 1)

	writeFile(t, file, "# alice: new\n")
	await(t, func() error { return differs("the status of the last key, once revoked", status("new"), 401) })
	expect(t, "no key's status then", get(t, r.api+"/v1/models").status, 401)
}

func TestANamedKeyIsHeldToItsTerms(t *testing.T) {
	t.Parallel()
	r := startRouter(t, "--max-concurrent-requests", "1", "--api-key-file",
		keyFile(t, "batch: {key: slow, best-priority: 10, cache-salt: pepper}\nchat: fast"))
	e := r.addEngine("a", sim.Config{Instant: true})
	for fields, want := range map[string]string{
		`"x":1`:                              `10 ["pepper"]`,
		`"priority":-3,"cache_salt":"other"`: `10 ["pepper",10]`,
		`"priority":12,"cache_salt":null`:    `12 ["pepper",12]`,
		`"priority":-1.5`:                    `10 ["pepper",10]`,
		`"priority":-3,"pri\u006frity":0,"cache_s\u0061lt":"other","cache_salt":"pepper"`: `10 ["pepper",10]`,
	} {
		r.post(chatPath, chat("hi", fields), bearer("slow")...).ok(t)
		seen := e.lastRequest(chatPath)
		expect(t, fields, seen.header.Get("X-Vllm-Priority")+" "+gjson.Get(seen.body, "[cache_salt,priority]").Raw, want)
	}
	r.post(chatPath, chat("hi"), append(bearer("slow"), "X-Vllm-Priority", "-9")...).ok(t)
	expect(t, "the header", e.lastRequest(chatPath).header.Get("X-Vllm-Priority"), "10")
	body := chat("hi", `"priority":-3`)
	r.post(chatPath, body, bearer("fast")...).ok(t)
	sent := e.lastRequest(chatPath).body
	expect(t, "the body of a key without terms, but for its salt", strings.Replace(sent, `,"cache_salt":`+gjson.Get(sent, "cache_salt").Raw, "", 1), body)

	arrived, proceed := make(chan string), make(chan struct{})
	e.override(chatPath, func(w http.ResponseWriter, request *http.Request) {
		arrived <- request.Header.Get("X-Request-Id")
		<-proceed
		e.simulator.ServeHTTP(w, request)
	})
	done := make(chan reply, 3)
	ask := func(id, key, priority string) {
		go func() {
			done <- r.post(chatPath, chat("hi"), append(bearer(key), "X-Request-Id", id, "X-Vllm-Priority", priority)...)
		}()
	}
	ask("running", "fast", "0")
	<-arrived
	ask("capped", "slow", "-10")
	await(t, func() error { return differs("waiting", r.scrape().sum("flotilla_requests_waiting"), 1) })
	ask("plain", "fast", "-9")
	await(t, func() error { return differs("waiting", r.scrape().sum("flotilla_requests_waiting"), 2) })
	close(proceed)
	expect(t, "the order", <-arrived+" "+<-arrived, "plain capped")
	for range 3 {
		(<-done).ok(t)
	}
}

func TestOnlyItsKeyReadsAStoredResponse(t *testing.T) {
	t.Parallel()
	flags := []string{"--api-key", "shared", "--api-key-file", keyFile(t, "alice: [alice-1, alice-2]\nbob: bob-1")}
	r := startRouter(t, flags...)
	e := r.addEngineWith("a", storingEngine)
	peer := r.startPeer(flags...)
	peer.awaitState("a", "ready")
	for maker, readers := range map[string]string{"alice-1": "alice-1 alice-2", "shared": "shared"} {
		id := r.post(responsesPath, `{"input":"hi"}`, bearer(maker)...).ok(t).get("id").Str
		e.override(responsesPath+"/"+id, answer(200, "application/json", `{"status":"completed"}`))
		e.override(responsesPath+"/"+id+"/cancel", answer(200, "application/json", `{"status":"cancelled"}`))
		for _, key := range []string{"alice-1", "alice-2", "bob-1", "shared"} {
			want := http.StatusNotFound
			if strings.Contains(readers, key) {
				want = http.StatusOK
			}
			what := key + " on the response of " + maker
			expect(t, "a fetch by "+what, get(t, peer.api+responsesPath+"/"+id, bearer(key)...).status, want)
			expect(t, "a cancel by "+what, peer.post(responsesPath+"/"+id+"/cancel", "", bearer(key)...).status, want)
			followUp := fmt.Sprintf(`{"input":"and","previous_response_id":null,"previous_response_\u0069d":%q}`, id)
			expect(t, "a follow-up by "+what, peer.post(responsesPath, followUp, bearer(key)...).status, want)
			peer.post(responsesPath, fmt.Sprintf(`{"input":"overwrite","request_id":%q}`, id), bearer(key)...).refused(t, 400, "request_id")
		}
	}
	r.post(responsesPath, `{"input":"hi","request_id":"mine"}`, bearer("bob-1")...).refused(t, 400, "request_id")
}
