package ledger

import (
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"flotilla/internal/protocol"
	"flotilla/internal/worker/engine"
)

var (
	streamed = protocol.Work{Sequences: 1, PromptTokens: 10, PromptPairs: 250, ContextTokens: 30, Streamed: true}
	whole    = protocol.Work{Sequences: 1, PromptTokens: 10, PromptPairs: 250, ContextTokens: 30, Prefill: time.Hour}
)

// backlog is a router with endless requests, in front of an engine that runs up to batch of them.
type backlog struct {
	*Ledger
	work    protocol.Work
	batch   int
	entries []*Entry
	output  float64
}

// settle sends what the limit allows, for as long as first tokens raise it.
func (b *backlog) settle(t *testing.T) {
	for len(b.entries) < b.loadFor("r").Limit {
		entry, err := b.Admit("r", b.work)
		if err != nil {
			t.Fatalf("refused within its own limit: %v", err)
		}
		t.Cleanup(entry.Release)
		if b.entries = append(b.entries, entry); len(b.entries) <= b.batch && b.work.Streamed {
			entry.Prefilled()
		}
	}
}

func (b *backlog) gauge() *engine.Load {
	running := min(len(b.entries), b.batch)
	b.output += float64(running)
	return reading(running, len(b.entries)-running, b.output)
}

func TestTheLimitFillsTheBatchAndThenKeepsTheQueueShort(t *testing.T) {
	for name, c := range map[string]struct {
		work  protocol.Work
		gauge bool
	}{"streams": {streamed, true}, "whole replies": {whole, true}, "streams without a gauge": {streamed, false}} {
		for _, batch := range []int{1, 16, 256, 1024} {
			b := &backlog{Ledger: New(func() {}), work: c.work, batch: batch}
			b.SetEngineLoad(map[bool]*engine.Load{true: {}}[c.gauge])
			for range 7 {
				b.settle(t)
				b.SetEngineLoad(map[bool]*engine.Load{true: b.gauge()}[c.gauge])
			}
			if limit := b.loadFor("r").Limit; len(b.entries) <= batch || limit <= batch || limit > batch+max(shortQueue, batch/4) {
				t.Errorf("%s, batch of %d: %d were sent, and the limit is %d", name, batch, len(b.entries), limit)
			}
		}
	}
}

func TestAPassingQueueDoesNotHoldBackStreams(t *testing.T) {
	b := &backlog{Ledger: New(func() {}), work: streamed, batch: 500}
	b.SetEngineLoad(reading(1, 1, 0))
	if b.settle(t); len(b.entries) <= b.batch {
		t.Errorf("%d were sent before the next reading", len(b.entries))
	}
}

func TestWithoutEvidenceOfAQueueNothingIsRefused(t *testing.T) {
	l := New(func() {})
	for i := range 2000 {
		entry, err := l.Admit("r", whole)
		if err != nil {
			t.Fatalf("call %d: %v", i, err)
		}
		defer entry.Release()
		l.SetEngineLoad(nil)
	}
}

func TestAdmissionCountsEveryRouter(t *testing.T) {
	l := New(func() {})
	l.SetSlots(4)
	var last *Entry
	for i := range 8 {
		var err error
		if last, err = l.Admit([]string{"a", "b"}[i%2], streamed); err != nil {
			t.Fatal(err)
		}
	}
	if got, want := l.loadFor("a"), (protocol.Load{Requests: 4, QueuedTokens: 40, QueuedPairs: 1000, ContextTokens: 120, Limit: 6}); got != want {
		t.Errorf("load is %+v, want %+v", got, want)
	}
	if _, err := l.Admit("c", streamed); !errors.Is(err, ErrFull) {
		t.Errorf("past the limit and its tolerance: %v", err)
	}
	last.Release()
	for _, work := range []protocol.Work{streamed, {Sequences: 1}} {
		if _, err := l.Admit("c", work); err != nil {
			t.Errorf("%+v: %v", work, err)
		}
	}
}

func reading(running, waiting int, outputTokens float64) *engine.Load {
	return &engine.Load{EngineLoad: protocol.EngineLoad{Running: running, Waiting: waiting}, OutputTokens: &outputTokens}
}

func TestABurstIsLetInAsFastAsEarlyReadingsShowItRunning(t *testing.T) {
	for batch, want := range map[int]struct{ sent, readings int }{4: {32, 2}, 256: {480, 5}} {
		synctest.Test(t, func(t *testing.T) {
			asked, readings := false, 0
			b := &backlog{Ledger: New(func() { asked = true }), work: whole, batch: batch}
			b.SetEngineLoad(reading(0, 0, 0))
			for b.settle(t); asked; b.settle(t) {
				time.Sleep(100 * time.Millisecond)
				asked, readings = false, readings+1
				b.SetEngineLoad(b.gauge())
			}
			if len(b.entries) != want.sent || readings != want.readings {
				t.Errorf("batch of %d: %d were sent after %d early readings, want %+v", batch, len(b.entries), readings, want)
			}
		})
	}
}

func TestAnEngineThatHasJustComeUpDoesNotTakeAWholeBacklog(t *testing.T) {
	for _, restarted := range []bool{false, true} {
		asked := false
		l := New(func() { asked = true })
		if restarted {
			l.SetEngineLoad(reading(500, 0, 0))
			l.ForgetEngineLoad()
		}
		for sent := 0; sent < min(l.loadFor("r").Limit, 1000); sent++ {
			entry, _ := l.Admit("r", whole)
			t.Cleanup(entry.Release)
		}
		if limit := l.loadFor("r").Limit; limit != gaugedWindow || !asked {
			t.Errorf("restarted %t: the limit is %d, and a reading was asked for: %t", restarted, limit, asked)
		}
	}
}

func TestASlowEngineShowsItsSlownessBeforeItGetsMore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := &backlog{Ledger: New(func() {}), work: whole}
		b.SetEngineLoad(reading(0, 0, 0))
		var seen string
		for tokens := range 4 {
			b.settle(t)
			time.Sleep(250 * time.Millisecond)
			b.SetEngineLoad(reading(len(b.entries), 0, float64(tokens)))
			seen += fmt.Sprint(b.loadFor("r").TokenGap, " ", b.loadFor("r").Limit, "; ")
		}
		if want := "250ms 32; 500ms 32; 750ms 32; 1s 96; "; seen != want {
			t.Errorf("gaps and limits: %s, want %s", seen, want)
		}
	})
}

func TestTheGapBetweenTokensIsKnownBeforeAnyAnswerIsFinished(t *testing.T) {
	for name, c := range map[string]struct {
		after *engine.Load
		want  time.Duration
	}{
		"ten steps of 20 sequences":   {reading(20, 0, 1200), 10 * time.Millisecond},
		"ten steps of 4, and a queue": {reading(4, 16, 1040), 10 * time.Millisecond},
		"no step yet":                 {reading(0, 0, 1000), 100 * time.Millisecond},
		"no counter":                  {&engine.Load{}, 0},
	} {
		synctest.Test(t, func(t *testing.T) {
			l := New(func() {})
			l.SetEngineLoad(reading(0, 0, 1000))
			time.Sleep(700 * time.Millisecond)
			for range 20 {
				entry, _ := l.Admit("r", whole)
				defer entry.Release()
			}
			time.Sleep(100 * time.Millisecond)
			if l.SetEngineLoad(c.after); l.loadFor("r").TokenGap != c.want {
				t.Errorf("%s: %v, want %v", name, l.loadFor("r").TokenGap, c.want)
			}
			if open := l.loadFor("r").TokenGapIsOpen; open != (name == "no step yet") {
				t.Errorf("%s: open is %t", name, open)
			}
		})
	}
}

func TestTheSuspectsOfTwoRoutersRunOneAtATime(t *testing.T) {
	l := New(func() {})
	admit := func(router, suspect string, want error) *Entry {
		t.Helper()
		work := streamed
		work.Suspect = suspect
		entry, err := l.Admit(router, work)
		if !errors.Is(err, want) {
			t.Fatalf("%q of router %s: %v, want %v", suspect, router, err, want)
		}
		return entry
	}
	first, sibling := admit("a", "x", nil), admit("a", "x", nil)
	admit("b", "", nil)
	first.Release()
	admit("b", "y", ErrFull)
	sibling.Release()
	admit("b", "y", nil)
}
