package e2e

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/tidwall/gjson"

	"flotilla/worker/sim"
)

// ofFirstRelease returns the path of a file that a user of commit 456845e has. Its systemd
// files and its manual's key file are copies. Its binary ran with the other config files,
// and gave each key its id in response-ids.json. None of them may ever be edited.
func ofFirstRelease(name string) string { return filepath.Join("testdata", "release-456845e", name) }

func TestTheFilesAndIDsOfTheFirstReleaseStillOpen(t *testing.T) {
	t.Parallel()
	r := startRouterOf(t, "kept", "--config", ofFirstRelease("router.yaml"), "--api-key-file", ofFirstRelease("keys.yaml"))
	e := startEngine(t, sim.Config{Instant: true})
	e.override(responsesPath, answer(405, "text/plain", ""))
	e.override(responsesPath+"/none/cancel", answer(405, "text/plain", ""))
	start(t, "worker", "--config", ofFirstRelease("worker.yaml"), "--join", r.gossip, "--engine-url", e.url)
	await(t, func() error { return differs("health", get(t, r.api+"/health").status, 200) })

	worker := get(t, r.admin+"/workers", bearer("operator")...).ok(t).get("workers.0")
	expect(t, "the worker's settings", worker.Get("[name,max_model_len]").Raw, `["gpu-1:8000",4000]`)
	expect(t, "the router's limit", get(t, r.api+"/v1/models", bearer("second")...).ok(t).get(`data.#(id=="flotilla-sim").max_model_len`).Int(), 2048)
	r.post(chatPath, chat("hi", `"model":"flotilla-sim"`), bearer("b81e55f9c3")...).ok(t)
	seen := e.lastRequest(chatPath)
	expect(t, "a key's terms", seen.header.Get("X-Vllm-Priority")+" "+gjson.Get(seen.body, "cache_salt").Str, "5 9be04c1d62")

	var ids map[string]string
	if text, err := os.ReadFile(ofFirstRelease("response-ids.json")); err != nil || json.Unmarshal(text, &ids) != nil || len(ids) != 3 {
		t.Fatalf("the ids are %v (%v)", ids, err)
	}
	for owner, id := range ids {
		e.override(responsesPath+"/"+id, answer(200, "application/json", `{"status":"completed"}`))
		for key := range ids {
			status := get(t, r.api+responsesPath+"/"+id, bearer(key)...).status
			expect(t, "a fetch of "+id+" with "+key, status, map[bool]int{true: 200, false: 404}[key == owner])
		}
	}
}

func TestTheSystemdFilesOfTheFirstReleaseStillOpen(t *testing.T) {
	t.Parallel()
	secret := mountSecret(t, oldSecret).flags() // in place of the one in /etc
	r := startRouter(t, slices.Concat(secret, []string{"--config", ofFirstRelease("systemd-router.yaml")})...)
	r.addEngine("a", sim.Config{Instant: true}, slices.Concat(secret, []string{"--config", ofFirstRelease("systemd-worker.yaml")})...)
	r.post(chatPath, chat("hi")).ok(t)
}
