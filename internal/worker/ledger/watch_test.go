package ledger

import (
	"testing"

	"flotilla/internal/protocol"
	"flotilla/internal/worker/notify"
)

var largePrompt = protocol.Work{Sequences: 1, PromptTokens: 4000, ContextTokens: 4000, Streamed: true}

// listener is the router "b", beside the router "a".
type listener struct {
	*Watch
	t *testing.T
}

func newListener(t *testing.T, slots int) listener {
	l := New(func() {})
	l.SetSlots(slots)
	l.Watch("a", notify.NewSignal())
	b := listener{l.Watch("b", notify.NewSignal()), t}
	b.Take()
	return b
}

func (b listener) admit(router string, work protocol.Work) *Entry {
	b.t.Helper()
	entry, err := b.ledger.Admit(router, work)
	if err != nil {
		b.t.Fatal(err)
	}
	return entry
}

// woken reports whether a report was due, and takes it.
func (b listener) woken() bool {
	select {
	case <-b.wake:
	default:
		return false
	}
	due := b.Due()
	if due {
		b.Take()
	}
	return due
}

func (b listener) expect(after string, woken bool) {
	b.t.Helper()
	if got := b.woken(); got != woken {
		b.t.Errorf("after %s, the router is woken: %t", after, got)
	}
}

// serveOther passes a call of "a" through the ledger, and returns how often that woke "b".
func (b listener) serveOther(work protocol.Work) (wakes int) {
	var entry *Entry
	for _, step := range []func(){func() { entry = b.admit("a", work) }, func() { entry.Prefilled() }, func() { entry.Release() }} {
		if step(); b.woken() {
			wakes++
		}
	}
	return wakes
}

func TestSmallNewsWaitsForARide(t *testing.T) {
	b := newListener(t, 100)
	entry := b.admit("a", streamed)
	entry.Prefilled()
	b.ledger.SetEngineLoad(reading(1, 0, 0))
	b.expect("a small request and a reading", false)
	if !b.Stale() || b.Take().Requests != 1 || b.Stale() {
		t.Error("a ride would not take the news, or take it twice")
	}
	entry.Release()
	b.expect("the end of a call whose prompt it has been told", false)
}

func TestAPrefillBetweenTwoReportsIsStillTold(t *testing.T) {
	b := newListener(t, 100)
	for _, router := range []string{"a", "b", "a"} {
		b.admit(router, streamed).Prefilled()
	}
	if load := b.Take(); load.QueuedTokens != 0 || load.PrefilledTokens != 2*streamed.PromptTokens {
		t.Errorf("the load is %+v", load)
	}
}

func TestAPromptThatWasRefusedIsNotToldAsPrefilled(t *testing.T) {
	b := newListener(t, 100)
	b.admit("a", largePrompt).Release()
	if load := b.Take(); load.PrefilledTokens != 0 {
		t.Errorf("the load is %+v", load)
	}
}

func TestNewsThatWouldChangeAChoiceGoesAtOnce(t *testing.T) {
	b := newListener(t, 100)
	entry := b.admit("a", largePrompt)
	b.expect("a large prefill", true)
	entry.Prefilled()
	b.expect("its end", true)
	for range 2 {
		b.admit("a", streamed)
	}
	b.expect("a burst", true)
	for _, work := range []protocol.Work{streamed, whole} {
		if wakes := newListener(t, 100).serveOther(work); wakes != 1 {
			t.Errorf("%+v, which ended before its prompt was told, woke the router %d times", work, wakes)
		}
	}
}

func TestARouterIsWokenByItsOwnTrafficAndNotByThatOfOthers(t *testing.T) {
	for _, own := range []int{0, 10} {
		b, wakes := newListener(t, 100), 0
		for i := range 1000 {
			if wakes += b.serveOther(largePrompt); i%100 == 50 && own > 0 {
				b.admit("b", streamed).Release()
			}
		}
		if wakes != mostAllowance+own {
			t.Errorf("with %d requests of its own it was woken %d times", own, wakes)
		}
	}
}

func TestRoomIsToldAtOnceToARouterThatTakesTheWorkerForFull(t *testing.T) {
	b := newListener(t, 1)
	b.allowance = 0
	b.admit("a", streamed)
	b.admit("a", streamed)
	for range 3 * mostAllowance {
		entry := b.admit("a", streamed)
		if load := b.Take(); load.Requests != load.Limit {
			t.Fatalf("the worker is not just full: %+v", load)
		}
		entry.Release()
		b.expect("room", true)
	}
}

func TestALoneRouterIsToldEverythingAtOnce(t *testing.T) {
	l := New(func() {})
	b := listener{l.Watch("b", notify.NewSignal()), t}
	b.admit("b", streamed).Prefilled()
	b.woken()
	for i := range 3 * mostAllowance {
		l.SetEngineLoad(reading(1, 0, float64(i)))
		b.expect("a reading", true)
	}
}
