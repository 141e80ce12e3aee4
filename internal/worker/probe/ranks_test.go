package probe

import (
	"log/slog"
	"testing"
	"time"

	"flotilla/internal/protocol"
	"flotilla/internal/worker/engine"
)

type threeRanks struct{ engine.Adapter }

func (threeRanks) Traits() engine.Traits {
	return engine.Traits{Ranks: 3, FollowsRank: map[protocol.Dialect]bool{protocol.DialectChat: true}, RoamsWith: []string{"beams"}}
}

func TestAFieldCanFreeACallFromItsRank(t *testing.T) {
	for body, want := range map[string]bool{`{"beams":true}`: true, `{"beams":false}`: false, `{"prompt":"beams"}`: false} {
		if got := roams(threeRanks{}.Traits(), protocol.DialectChat, []byte(body)); got != want {
			t.Errorf("%s: roams is %v", body, got)
		}
	}
}

func TestACallIsJudgedByTheRanksThatMayRunIt(t *testing.T) {
	const pinned, roaming = protocol.DialectChat, protocol.DialectResponses
	for name, c := range map[string]struct {
		silent   protocol.Dialect // rank 0's worker has such a call, without output
		streamed protocol.Dialect // and such a one with output, if set
		ranks    [3]pace
		stalls   bool
	}{
		"it runs on another rank":                  {roaming, "", [3]pace{idle, moving, idle}, false},
		"no rank works on it":                      {roaming, "", [3]pace{idle, idle, idle}, true},
		"it may be on a rank that is stuck":        {roaming, "", [3]pace{moving, moving, stuck}, true},
		"it streams while another rank is stuck":   {"", roaming, [3]pace{idle, moving, stuck}, false},
		"only other ranks than its own work":       {pinned, "", [3]pace{idle, moving, moving}, true},
		"its own rank works, and another is stuck": {pinned, "", [3]pace{moving, stuck, idle}, false},
		"only a call on another rank streams":      {pinned, roaming, [3]pace{idle, moving, idle}, true},
	} {
		m := New(Config{StallTimeout: testTimeout, Logger: slog.New(slog.DiscardHandler)})
		m.show(view{
			Engine: Engine{State: protocol.StateReady, Catalog: engine.Catalog{Models: []protocol.Model{{ID: "m"}}}},
			ranks:  []engine.Adapter{threeRanks{}, threeRanks{}, threeRanks{}},
		}, false)
		probers := m.Probers()
		if c.silent != "" {
			probers[0].Track(t.Context(), c.silent, nil, false)
		}
		var stream *Call
		if c.streamed != "" {
			_, stream = probers[0].Track(t.Context(), c.streamed, nil, true)
		}
		stalled := false
		for second := range 5 * int(testTimeout/time.Second) {
			if stream != nil {
				stream.Output()
			}
			rank, load := second%len(probers), &engine.Load{}
			if c.ranks[rank] != idle {
				load.Running = 1
			}
			if c.ranks[rank] == moving {
				load.Progress = float64(second)
			}
			stalled = probers[rank].observe(load, time.Unix(int64(second), 0)) || stalled
		}
		if stalled != c.stalls {
			t.Errorf("%s: stalled is %v", name, stalled)
		}
	}
}
