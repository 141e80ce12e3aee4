package link

import "sync"

const (
	// keptBuffer is the largest buffer that a stream keeps for itself.
	keptBuffer  = 8 << 10
	largeBuffer = batchSize + 2*maxFragment
)

// largeBuffers are shared. Most of the time that a large message takes would
// otherwise go to growing buffers, and to the page faults and collections that follow.
var largeBuffers = sync.Pool{New: func() any { return new(make([]byte, 0, largeBuffer)) }}

// withRoom moves the content to a shared buffer if a whole fragment or more is to follow.
func withRoom(buffer []byte, more int) []byte {
	if more < maxFragment || cap(buffer) >= largeBuffer {
		return buffer
	}
	return append(*largeBuffers.Get().(*[]byte), buffer...)
}

// recycle takes a buffer that nothing points into. It returns it emptied, or nil if
// its capacity is over keep.
func recycle(buffer []byte, keep int) []byte {
	if cap(buffer) >= largeBuffer {
		largeBuffers.Put(new(buffer[:0]))
	} else if cap(buffer) <= keep {
		return buffer[:0]
	}
	return nil
}
