package ledger

import (
	"errors"
	"testing"

	"flotilla/internal/protocol"
)

func TestCallsThatWaitForAPartnerTakeNoPlaceInTheEngine(t *testing.T) {
	l := New(func() {})
	l.SetSlots(4)
	work := protocol.Work{Sequences: 1, ContextTokens: 100, Streamed: true}
	var entries []*Entry
	for range 50 {
		entry, err := l.Admit("a", work)
		if err != nil {
			t.Fatalf("after %d calls: %v", len(entries), err)
		}
		entry.SetAway(true)
		entries = append(entries, entry)
	}
	for _, entry := range entries {
		entry.SetAway(false)
	}
	if _, err := l.Admit("a", work); !errors.Is(err, ErrFull) {
		t.Errorf("once all have their tickets: %v", err)
	}
}

func TestOtherRoutersHearWhichCallsOnlyPrefill(t *testing.T) {
	l := New(func() {})
	for _, only := range []bool{true, false} {
		if _, err := l.Admit("a", protocol.Work{Sequences: 1, Streamed: true, PrefillOnly: only}); err != nil {
			t.Fatal(err)
		}
	}
	if load := l.loadFor("b"); load.Requests != 2 || load.Prefills != 1 {
		t.Errorf("got %+v", load)
	}
}
