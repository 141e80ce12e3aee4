package budget

import (
	"net/http"
	"testing"
)

const mib = 1 << 20

// fill opens requests of a size until one is refused.
func fill(t *testing.T, b *Budget, size int) (holds []*Hold) {
	t.Helper()
	for {
		hold := b.Open(int64(size))
		if refusal := hold.Grow(size); refusal != nil {
			if refusal.Status != http.StatusTooManyRequests {
				t.Fatalf("a request of %d bytes was told not to try again: %v", size, refusal)
			}
			return holds
		}
		holds = append(holds, hold)
	}
}

func TestLargeRequestsLeaveRoomForRepliesAndBothForSmallOnes(t *testing.T) {
	b := New(192 * mib)
	large := fill(t, b, 10*mib)
	replies := 0
	for large[replies].GrowReply(10*mib) == nil {
		replies++
	}
	small := fill(t, b, PerRequest)
	if len(large) != 14 || replies != 2 || len(small) != 632 {
		t.Errorf("%d large requests, %d large replies and %d small requests fit", len(large), replies, len(small))
	}
	if refusal := small[0].GrowReply(mib); refusal != nil {
		t.Errorf("the reply to a small request was refused: %v", refusal)
	}
	if b.Open(10*mib).Grow(1) == nil {
		t.Error("a large request was let in only to be refused later")
	}
	for _, hold := range append(large, small...) {
		hold.Release()
	}
	if b.Held() != 0 {
		t.Errorf("%d bytes are still held", b.Held())
	}
}

func TestWhatCanNeverFitIsNotToldToTryAgain(t *testing.T) {
	b := New(192 * mib)
	if refusal := b.Open(128 * mib).Grow(128*mib + PerRequest); refusal != nil {
		t.Errorf("the largest default body does not fit in a router of 512 MiB: %v", refusal)
	}
	if refusal := b.Open(150 * mib).Grow(1); refusal == nil || refusal.Status != http.StatusRequestEntityTooLarge {
		t.Errorf("a request got %v", refusal)
	}
	if refusal := b.Open(0).GrowReply(200 * mib); refusal == nil || refusal.Status != http.StatusRequestEntityTooLarge {
		t.Errorf("a reply got %v", refusal)
	}
}

func TestWhatRequestsCanDoWithoutNeverKeepsOthersOut(t *testing.T) {
	b := New(192 * mib)
	hold, taken := b.Open(0), 0
	for hold.GrowSpare(mib) {
		taken += mib
	}
	if small := fill(t, b, PerRequest); taken != 96*mib || len(small) != 2680 {
		t.Errorf("%d spare bytes left room for %d small requests", taken, len(small))
	}
	if hold.ShrinkSpare(taken); !hold.GrowSpare(mib) {
		t.Error("room that was given back cannot be taken again")
	}
}
