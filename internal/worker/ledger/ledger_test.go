package ledger

import (
	"errors"
	"testing"
	"time"

	"flotilla/internal/protocol"
)

var (
	streamed = protocol.Work{Sequences: 1, PromptTokens: 10, ContextTokens: 30}
	whole    = protocol.Work{Sequences: 1, PromptTokens: 10, ContextTokens: 30, Prefill: time.Hour}
)

// backlog is a router with endless requests, in front of an engine that runs up to batch of them.
type backlog struct {
	*Ledger
	work    protocol.Work
	batch   int
	entries []*Entry
}

// settle sends what the limit allows, for as long as first tokens raise it.
func (b *backlog) settle(t *testing.T) {
	for len(b.entries) < b.LoadFor("r").Limit {
		entry, err := b.Admit("r", b.work)
		if err != nil {
			t.Fatalf("refused within its own limit: %v", err)
		}
		t.Cleanup(entry.Release)
		if b.entries = append(b.entries, entry); len(b.entries) <= b.batch && b.work.Prefill == 0 {
			entry.Prefilled()
		}
	}
}

func (b *backlog) gauge() *protocol.EngineLoad {
	running := min(len(b.entries), b.batch)
	return &protocol.EngineLoad{Running: running, Waiting: len(b.entries) - running}
}

func TestTheLimitFillsTheBatchAndThenKeepsTheQueueShort(t *testing.T) {
	for name, c := range map[string]struct {
		work  protocol.Work
		gauge bool
	}{"streams": {streamed, true}, "whole replies": {whole, true}, "streams without a gauge": {streamed, false}} {
		for _, batch := range []int{1, 16, 256, 1024} {
			b := &backlog{Ledger: New(), work: c.work, batch: batch}
			b.SetEngineLoad(map[bool]*protocol.EngineLoad{true: {}}[c.gauge])
			for range 5 {
				b.settle(t)
				b.SetEngineLoad(map[bool]*protocol.EngineLoad{true: b.gauge()}[c.gauge])
			}
			if limit := b.LoadFor("r").Limit; len(b.entries) <= batch || limit <= batch || limit > batch+max(shortQueue, batch/4) {
				t.Errorf("%s, batch of %d: %d were sent, and the limit is %d", name, batch, len(b.entries), limit)
			}
		}
	}
}

func TestAPassingQueueDoesNotHoldBackStreams(t *testing.T) {
	b := &backlog{Ledger: New(), work: streamed, batch: 500}
	b.SetEngineLoad(&protocol.EngineLoad{Running: 1, Waiting: 1})
	if b.settle(t); len(b.entries) <= b.batch {
		t.Errorf("%d were sent before the next reading", len(b.entries))
	}
}

func TestWithoutEvidenceOfAQueueNothingIsRefused(t *testing.T) {
	l := New()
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
	l := New()
	l.SetSlots(4)
	var last *Entry
	for i := range 8 {
		var err error
		if last, err = l.Admit([]string{"a", "b"}[i%2], streamed); err != nil {
			t.Fatal(err)
		}
	}
	if got, want := l.LoadFor("a"), (protocol.Load{Requests: 4, QueuedTokens: 40, ContextTokens: 120, Limit: 6}); got != want {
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
