package sglang

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/worker/engine"
	"flotilla/internal/worker/engine/enginetest"
)

// tell plays steps of the form "SECOND ACT ARGUMENT". It checks those whose act is "is", and each other ends with a reading.
func tell(t *testing.T, story string, keepsPrefixes bool) {
	s, start := &strays{}, time.Now()
	last, rank := holds{renewal: 40, keepsPrefixes: keepsPrefixes}, rankUse{}
	for step := range strings.SplitSeq(story, ", ") {
		words := strings.Fields(step)
		second, _ := strconv.Atoi(words[0])
		number, _ := strconv.Atoi(words[2])
		now := start.Add(time.Duration(second) * time.Second)
		switch argument := words[2]; words[1] {
		case "fails":
			s.add(stray{argument, argument, now, now})
			rank.tokens = 1
		case "delivers":
			s.confirmed(argument, now)
		case "ends":
			s.bury(argument, now)
		case "held":
			last.held, rank.steps = number, rank.steps+41
		case "used": // while the gauge stands
			rank.tokens = number
		case "reused":
			last.reused, last.held = number, 0
		case "is":
			got := map[bool]string{false: "trusted", true: "watched"}[s.inDoubt(s.alarms, now)]
			if _, err := s.verdict(); err != nil {
				got = "unsafe"
			}
			enginetest.WantEqual(t, step, got, argument)
			continue
		}
		last.asked, last.ranks = now, []rankUse{rank}
		s.observe(last, now)
	}
}

func TestADecodeServerIsUnsafeWhileALateWriteCouldReachReusedPages(t *testing.T) {
	const frozen = "0 fails p, 1 held 1, 24 held 1, 24 is trusted, 25 is watched, 30 reused 1, 30 is unsafe, "
	for name, story := range map[string]string{
		"an abort on a busy server":        "0 fails p, 1 held 1, 2 held 0, 11 held 0, 12 held 0, 26 is trusted",
		"an abort on an idle server":       "0 fails p, 11 used 0, 12 used 0, 26 is trusted",
		"a hold that has yet to begin":     "0 fails p, 1 held 0, 2 held 0, 26 is watched",
		"an abort before another transfer": "0 fails p, 11 delivers p, 26 used 1, 26 is trusted",
		"a transfer just after an abort":   "0 fails p, 1 delivers p, 26 used 1, 26 is watched",
		"aborts between transfers":         "0 fails p, 20 fails p, 11 delivers p, 26 used 1, 26 is trusted, 45 is watched",
		"a crash":                          "0 fails p, 1 ends p, 2 held 1, 29 held 1, 29 is trusted, 30 reused 1, 30 is trusted",
		"a crash on an idle server":        "0 fails p, 1 ends p, 99 used 1, 599 used 1, 600 reused 1, 600 is trusted",
		"a crash and a recent abort":       "0 fails p, 1 ends p, 20 fails q, 30 reused 1, 30 is trusted",
		"a crash beside a freeze":          "0 fails p, 0 fails q, 1 ends p, 30 reused 2, 30 is unsafe, 99 held 0, 99 is unsafe, 100 ends q, 100 is trusted",
		"a freeze":                         frozen + "99 held 0, 999 held 0, 999 is unsafe",
		"a freeze on an idle server":       "0 fails p, 99 used 1, 599 used 1, 599 is watched, 600 reused 1, 600 is unsafe",
		"a freeze, and the writer ends":    frozen + "40 ends p, 40 is trusted",
		"a freeze, and a restart":          frozen + "90 reused 0, 91 used 0, 92 used 0, 92 is trusted",
		"a freeze within a long hold":      "0 fails p, 1 held 1, 500 held 1, 500 is watched, 501 held 0, 501 is trusted",
		"another's hold after a crash":     "0 fails p, 1 ends p, 30 reused 1, 50 held 0, 51 held 0, 90 reused 2, 90 is unsafe",
		"pages in use before this run":     "0 used 9, 0 is watched, 1 fails p, 2 ends p, 9 reused 1, 9 is unsafe",
		"pages reused before this run":     "0 reused 1, 0 is unsafe",
		"a worker that stood still":        "0 held 0, 1 is trusted, 25 is watched",
	} {
		t.Run(name, func(t *testing.T) { tell(t, story, false) })
	}
	t.Run("a prefix cache outlasts the writer", func(t *testing.T) { tell(t, frozen+"40 ends p, 40 is unsafe, 90 reused 0, 90 is trusted", true) })
}

func metricsPage(drained, timedOut int) recording {
	return recording{Path: "/metrics", Status: http.StatusOK, Reply: fmt.Sprintf(
		"%s 0\n%s{outcome=\"drained\"} %d\n%[2]s{outcome=\"timeout\"} %[4]d\n", heldGauge, releaseCounter, drained, timedOut)}
}

func TestAnAnswerFromPagesThatALateWriteCouldReachIsWithheld(t *testing.T) {
	var p *testPair
	timedOut := 0
	p = newTestPair(t, replies(200, oneToken), func(context.Context, jsonedit.Value) (int, string) {
		p.decodeServer.answer(metricsPage(3, timedOut))
		return 200, oneToken
	})
	// A hold is about to run out.
	p.decode.(*adapter).strays().add(stray{began: time.Now().Add(-shortestHold), ended: time.Now()})
	events, err := p.run(t.Context(), "/v1/completions", `{}`)
	enginetest.WantEqual(t, "before it does", fmt.Sprint(len(events), err), "1 <nil>")

	timedOut = 1
	events, err = p.run(t.Context(), "/v1/completions", `{}`)
	enginetest.WantEqual(t, "as it does", fmt.Sprint(len(events), err), fmt.Sprint(0, errLateWrite))
	_, err = p.run(t.Context(), "/v1/completions", `{}`)
	enginetest.WantEqual(t, "the next request is refused", errors.Is(err, engine.ErrUnsafe), true)
	enginetest.WantEqual(t, "it is unhealthy", errors.Is(p.decode.Health(t.Context()), engine.ErrUnsafe), true)
}

func TestADecodeServerMustShowItsHoldsOrKeepThemForGood(t *testing.T) {
	const forGood = `[{"env_vars":{"` + holdVariable + `":"1e9"}}]`
	for _, c := range []struct {
		changes    []string
		page, want string
	}{
		{nil, runningGauge + " 0\n" + heldGauge + " 0\n", "<nil>"},
		{nil, "sglang:other 1\n", "<nil>"},
		{nil, runningGauge + " 0\n", "SGLang 1.0 or later"},
		{[]string{"enable_metrics", "false"}, "", "--enable-metrics"},
		{[]string{"nnodes", "2", "dp_size", "4"}, "", "=1e9"},
		{[]string{"nnodes", "2", "dp_size", "4", "internal_states", forGood}, runningGauge + " 0\n", "<nil>"},
	} {
		r := replayWithRole(t, protocol.RoleDecode, c.changes...)
		r.answer(recording{Path: "/metrics", Status: http.StatusOK, Reply: c.page})
		adapter, err := engine.Detect(t.Context(), r.client, 0, Kind)
		if err == nil {
			err = adapter.Health(t.Context())
		}
		enginetest.WantEqual(t, fmt.Sprint(c, " gets ", err), strings.Contains(fmt.Sprint(err), c.want), true)
	}
}
