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

func TestLargeRequestsLeaveRoomForSmallOnesAndAllForReplies(t *testing.T) {
	b := New(192 * mib)
	large, small := fill(t, b, 10*mib), fill(t, b, PerRequest)
	if len(large) != 14 || len(small) != 892 {
		t.Errorf("%d large and %d small requests fit", len(large), len(small))
	}
	if refusal := small[0].GrowReply(24 * mib); refusal != nil {
		t.Errorf("a reply was refused: %v", refusal)
	}
	if small[1].GrowReply(mib) == nil {
		t.Errorf("%d bytes are held", b.Held())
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
