package e2e

import (
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"flotilla/worker/sim"
)

// curlAsAnotherUser makes a call as a second user of the machine would.
func curlAsAnotherUser(t *testing.T, args ...string) reply {
	t.Helper()
	const anotherUser = 54321
	if _, err := exec.LookPath("curl"); err != nil || os.Geteuid() != 0 {
		t.Skip("calling as another user needs root and curl")
	}
	curl := exec.CommandContext(t.Context(), "curl", append([]string{"--disable", "--silent", "--noproxy", "*", "--write-out", "\n%{http_code}"}, args...)...)
	curl.Dir, curl.SysProcAttr = "/", &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: anotherUser, Gid: anotherUser}}
	output, err := curl.Output()
	if err != nil {
		t.Fatalf("curl %s: %v", args, err)
	}
	end := strings.LastIndexByte(string(output), '\n')
	status, _ := strconv.Atoi(string(output[end+1:]))
	return reply{status: status, body: string(output[:end])}
}

func TestAnotherUserOfTheMachineCannotChangeTheFleet(t *testing.T) {
	t.Parallel()
	r := startRouter(t)
	r.addEngine("a", sim.Config{Instant: true})
	theirs := startEngine(t, sim.Config{Instant: true}).url
	for _, call := range [][]string{
		{r.admin + "/workers", "--data", `{"url":"` + theirs + `"}`},
		{r.api + "/workers", "--data", `{"url":"` + theirs + `"}`},
		{r.api + "/add_worker?url=" + theirs, "-X", "POST"},
		{r.api + "/workers/a", "-X", "DELETE"},
		{r.admin + "/workers/a/drain", "-X", "POST"},
		{r.admin + "/control/update_weights_from_disk", "--data", `{"model_path":"theirs"}`},
	} {
		got := curlAsAnotherUser(t, call...)
		expect(t, "the status of "+call[0], got.status, 403)
		expectIn(t, got.body, "belongs to another user")
	}
	expect(t, "the workers that they see", curlAsAnotherUser(t, r.admin+"/workers").ok(t).get("workers.#.state").Raw, `["ready"]`)
	post(t, r.admin+"/workers", `{"url":"`+theirs+`"}`)
	await(t, func() error {
		return differs("workers once the owner adds one", get(t, r.admin+"/workers").get("total").Int(), 2)
	})
}

func TestAnAdminKeyLetsAnotherUserIn(t *testing.T) {
	t.Parallel()
	r := startRouter(t, "--admin-key", "hush")
	r.startWorker("a", "--engine-url", startEngine(t, sim.Config{Instant: true}).url)
	await(t, func() error { return differs("health", get(t, r.api+"/health").status, 200) })
	expect(t, "status", curlAsAnotherUser(t, r.admin+"/workers/a/cordon", "-X", "POST", "--oauth2-bearer", "hush").status, 204)
}
