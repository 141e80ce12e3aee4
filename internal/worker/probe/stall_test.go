package probe

import (
	"context"
	"errors"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"flotilla/internal/protocol"
	"flotilla/internal/worker/engine"
)

const testTimeout = 10 * time.Second

// stallsWithin takes a reading each second.
func stallsWithin(p *Prober, span time.Duration, load *engine.Load) bool {
	for range span / time.Second {
		time.Sleep(time.Second)
		if p.observe(load, time.Now()) {
			return true
		}
	}
	return false
}

func withProber(t *testing.T, test func(*testing.T, *Prober)) {
	synctest.Test(t, func(t *testing.T) {
		test(t, New(Config{StallTimeout: testTimeout, Logger: slog.New(slog.DiscardHandler)}).Probers()[0])
	})
}

func TestWhichSilenceIsAStall(t *testing.T) {
	still, queueing := &engine.Load{}, &engine.Load{EngineLoad: protocol.EngineLoad{Waiting: 1}}
	for name, c := range map[string]struct {
		load   *engine.Load
		calls  []string
		stalls bool
	}{
		"no calls":                                 {still, nil, false},
		"a whole answer, by its counters":          {still, []string{"whole"}, true},
		"a whole answer, without counters":         {nil, []string{"whole"}, false},
		"a stream, without counters":               {nil, []string{"stream"}, true},
		"a stream that may be behind a whole one":  {nil, []string{"stream", "whole"}, false},
		"a slow client":                            {still, []string{"blocked"}, false},
		"a stream that is queued behind it":        {queueing, []string{"blocked", "stream"}, false},
		"a stream beside it that is not queued":    {still, []string{"blocked", "stream"}, true},
		"a stream beside it that stopped half way": {queueing, []string{"blocked", "begun"}, true},
	} {
		withProber(t, func(t *testing.T, p *Prober) {
			for _, kind := range c.calls {
				ctx, call := p.Track(t.Context(), protocol.DialectChat, nil, kind != "whole")
				switch kind {
				case "blocked":
					call.Blocked()
				case "begun":
					call.Output()
				}
				defer func() {
					if errors.Is(context.Cause(ctx), ErrStalled) != c.stalls {
						t.Errorf("%s: the %s call's cause is %v", name, kind, context.Cause(ctx))
					}
				}()
			}
			if stallsWithin(p, testTimeout, c.load) || stallsWithin(p, testTimeout, c.load) != c.stalls {
				t.Errorf("%s: want a stall after the timeout: %v", name, c.stalls)
			}
		})
	}
}

func TestImpatientClientsDoNotHideAStall(t *testing.T) {
	for idle, want := range map[time.Duration]bool{0: true, 2 * testTimeout: false} {
		withProber(t, func(t *testing.T, p *Prober) {
			stalled := false
			for range 10 {
				client, leave := context.WithCancel(t.Context())
				_, call := p.Track(client, protocol.DialectChat, nil, true)
				stalled = stallsWithin(p, testTimeout/2, nil) || stalled
				leave()
				call.Done()
				stallsWithin(p, idle, nil)
			}
			if stalled != want {
				t.Errorf("with %s between calls, stalled is %v", idle, stalled)
			}
		})
	}
}
