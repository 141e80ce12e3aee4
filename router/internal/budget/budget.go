// Package budget bounds the memory that all requests hold together.
//
// The larger a request is, the more room it must leave, so that a flood of large
// ones does not keep small ones out. The last eighth is for replies alone, whose
// work has been done already.
package budget

import (
	"net/http"
	"sync"
	"sync/atomic"

	"flotilla/protocol/apierror"
)

// PerRequest is about what a request takes beside its body: goroutines and buffers.
const PerRequest = 32 << 10

// Budget is safe for concurrent use.
type Budget struct {
	limit int64

	mu   sync.Mutex
	held int64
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

// Grow takes room for more of a request, or says why there is none.
func (h *Hold) Grow(bytes int) *apierror.Error {
	size, eighth := max(h.expected, h.bytes.Load()+int64(bytes)), h.budget.limit/8
	room := h.budget.limit - eighth - min(4*size, eighth)
	if size > room {
		return h.budget.tooLarge("request")
	}
	return h.take(int64(bytes), room)
}

// GrowReply takes room for more of a reply, or says why there is none.
func (h *Hold) GrowReply(bytes int) *apierror.Error {
	if h.bytes.Load()+int64(bytes) > h.budget.limit {
		return h.budget.tooLarge("reply")
	}
	return h.take(int64(bytes), h.budget.limit)
}

func (h *Hold) take(bytes, room int64) *apierror.Error {
	b := h.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.held+bytes > room {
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
