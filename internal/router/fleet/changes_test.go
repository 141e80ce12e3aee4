package fleet

import (
	"log/slog"
	"strconv"
	"strings"
	"testing"
	"time"

	"flotilla/internal/protocol"
)

func TestReadyWorkersThatShareANameAreReportedOnce(t *testing.T) {
	view := new(View)
	for _, step := range []struct {
		what   string
		states []protocol.State // of the workers named "a"
		want   string           // the links in the warning, if there is one
	}{
		{"one worker", []protocol.State{ready}, ""},
		{"a second that is starting", []protocol.State{ready, protocol.StateStarting}, ""},
		{"a next life beside a draining one", []protocol.State{protocol.StateDraining, ready}, ""},
		{"a next life beside a lost one", []protocol.State{protocol.StateUnhealthy, ready}, ""},
		{"two that are ready", []protocol.State{ready, ready}, `"[0 1]"`},
		{"the same two", []protocol.State{ready, ready}, ""},
		{"a third", []protocol.State{ready, ready, ready}, `"[0 1 2]"`},
		{"the third gone", []protocol.State{ready, ready}, ""},
	} {
		workers := []*Worker{worker("b", ready, 100, "m")}
		for i, state := range step.states {
			w := worker("a", state, 100, "m")
			w.StartID, w.Addr = strconv.Itoa(i), strconv.Itoa(i)
			workers = append(workers, w)
		}
		var log strings.Builder
		next := view.Next(workers, Bounds{}, time.Now())
		logChanges(slog.New(slog.NewTextHandler(&log, nil)), view, next)
		view = next

		got := ""
		for line := range strings.Lines(log.String()) {
			if strings.Contains(line, "workers share a name") {
				_, links, _ := strings.Cut(strings.TrimSpace(line), "worker=a links=")
				got += links
			}
		}
		if got != step.want {
			t.Errorf("%s: warned of %q, want %q in:\n%s", step.what, got, step.want, &log)
		}
	}
}
