package history

import "slices"

// ring keeps the last items that were added.
type ring[T any] struct {
	items []T
	added int
}

func newRing[T any](size int) ring[T] { return ring[T]{items: make([]T, size)} }

func (r *ring[T]) add(item T) {
	r.items[r.added%len(r.items)] = item
	r.added++
}

// kept returns the items themselves, in no order.
func (r *ring[T]) kept() []T { return r.items[:min(r.added, len(r.items))] }

// oldestFirst returns a copy, which is never nil.
func (r *ring[T]) oldestFirst() []T {
	kept, next := r.kept(), r.added%len(r.items)
	if len(kept) == 0 {
		return []T{}
	}
	return slices.Concat(kept[next:], kept[:next])
}
