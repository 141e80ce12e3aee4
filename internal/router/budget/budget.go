// Package budget bounds the memory that all requests hold together.
//
// The larger a request or a reply is, the more room it must leave, so that a flood of
// large ones does not keep small ones out. Replies, whose work has been done already,
// may go further than requests of their size.
package budget

import (
	"net/http"
	"sync"
	"sync/atomic"

	"flotilla/internal/protocol/apierror"
)

// PerRequest is about what a request takes beside its body: goroutines and buffers.
const PerRequest = 32 << 10

// Budget is safe for concurrent use.
type Budget struct {
	limit int64

	mu    sync.Mutex
	held  int64
	spare int64 // the part of held that GrowSpare took
}

// New returns a budget of limit bytes.
func New(limit int64) *Budget { return &Budget{limit: limit} }

// Held returns the bytes that are held now.
func (b *Budget) Held() int64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.held
}

// Hold is one request's share. It is safe for concurrent use.
type Hold struct {
	budget   *Budget
	expected int64
	bytes    atomic.Int64
}

// Open returns an empty share for a request that says it will take about expected
// bytes. That takes no room, which a client could otherwise claim and never fill.
func (b *Budget) Open(expected int64) *Hold { return &Hold{budget: b, expected: expected} }

// Grow takes room for more of a request, or says why there is none. One whose
// expected rest would not fit now is told at once.
func (h *Hold) Grow(bytes int) *apierror.Error {
	own, sixteenth := h.bytes.Load(), h.budget.limit/16
	size := max(h.expected, own+int64(bytes))
	room := h.budget.limit - sixteenth - min(8*size, 3*sixteenth)
	if size > room {
		return h.budget.tooLarge("request")
	}
	return h.take(int64(bytes), size-own, room)
}

// GrowReply takes room for more of a reply, or says why there is none.
func (h *Hold) GrowReply(bytes int) *apierror.Error {
	size := h.bytes.Load() + int64(bytes)
	room := h.budget.limit - min(4*size, h.budget.limit/8)
	if size > room {
		return h.budget.tooLarge("reply")
	}
	return h.take(int64(bytes), int64(bytes), room)
}

func (h *Hold) take(bytes, needed, room int64) *apierror.Error {
	b := h.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.held+needed > room {
		return apierror.New(http.StatusTooManyRequests,
			"The router has no memory left for this request within its --max-held-bytes of %d. Try again shortly.", b.limit).Because(apierror.ReasonMemoryFull)
	}
	b.held += bytes
	h.bytes.Add(bytes)
	return nil
}

func (b *Budget) tooLarge(what string) *apierror.Error {
	return apierror.New(http.StatusRequestEntityTooLarge,
		"The %s is too large for the router's --max-held-bytes of %d. Send several smaller requests.", what, b.limit).Because(apierror.ReasonTooLarge)
}

// GrowSpare takes room for what a request can do without, if all of that stays
// within half of the budget. Only ShrinkSpare gives it back.
func (h *Hold) GrowSpare(bytes int) bool {
	b := h.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	fits := b.spare+int64(bytes) <= b.limit/2 && b.held+int64(bytes) <= b.limit-b.limit/8
	if fits {
		b.held, b.spare = b.held+int64(bytes), b.spare+int64(bytes)
	}
	return fits
}

// ShrinkSpare gives back room that GrowSpare took.
func (h *Hold) ShrinkSpare(bytes int) {
	b := h.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	b.held, b.spare = b.held-int64(bytes), b.spare-int64(bytes)
}

// Shrink gives back room that was taken.
func (h *Hold) Shrink(bytes int) {
	if bytes == 0 {
		return
	}
	h.budget.mu.Lock()
	defer h.budget.mu.Unlock()
	h.budget.held -= int64(bytes)
	h.bytes.Add(-int64(bytes))
}

// Bytes returns the room that the request has.
func (h *Hold) Bytes() int { return int(h.bytes.Load()) }

// Release gives back all of it, once nothing else uses the share.
func (h *Hold) Release() { h.Shrink(h.Bytes()) }
