package e2e

import (
	"context"
	"net/http"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"flotilla/worker/sim"
)

func TestAWorkerWithoutFileDescriptorsSaysSoAndCountsAsFull(t *testing.T) {
	t.Parallel()
	r := startRouter(t)
	e := r.addEngine("a", sim.Config{Instant: true})
	// No connection is kept, so each call and probe needs a descriptor.
	for _, path := range []string{"/health", "/v1/models", "/metrics", chatPath} {
		e.override(path, func(w http.ResponseWriter, request *http.Request) {
			w.Header().Set("Connection", "close")
			e.simulator.ServeHTTP(w, request)
		})
	}
	var usual unix.Rlimit
	if err := unix.Prlimit(e.worker.cmd.Process.Pid, unix.RLIMIT_NOFILE, nil, &usual); err != nil {
		t.Fatal(err)
	}
	setLimit := func(files uint64) {
		if err := unix.Prlimit(e.worker.cmd.Process.Pid, unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: files, Max: usual.Max}, nil); err != nil {
			t.Fatal(err)
		}
	}
	setLimit(3)
	e.server.CloseClientConnections()
	said := e.worker.awaitLog("the worker cannot reach its engine, because it has run out of a resource")
	expect(t, "what ran out", strings.HasPrefix(said.Get("resource").Str, "file descriptors"), true)

	answered := make(chan reply, 1)
	go func() {
		got, _ := call(context.WithoutCancel(t.Context()), http.MethodPost, r.api+chatPath, chat("hi"))
		answered <- got
	}()
	await(t, func() error {
		return differs("it was turned back as full, again and again", r.scrape().sum("flotilla_attempts_total", `"full"`) > 3, true)
	})
	expect(t, "state", r.worker("a").Get("state").Str, "ready")
	setLimit(usual.Cur)
	(<-answered).ok(t)
	expect(t, "attempts that blamed the engine", r.scrape().sum("flotilla_attempts_total", `"failed"`)+r.scrape().sum("flotilla_attempts_total", `"declined"`), 0)
	expect(t, "the log blames the engine", len(e.worker.logLines("engine is unhealthy")), 0)
}
