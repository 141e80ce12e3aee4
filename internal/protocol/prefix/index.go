package prefix

import (
	"cmp"
	"encoding/binary"
	"math"
	"slices"
)

const (
	// maxBlocks bounds an index, to under 2 MiB, and a chain.
	maxBlocks = 1 << 15
	// defaultCapacity, in tokens, stands for a cache of unknown size.
	defaultCapacity = 1 << 18
	// entrySize is that of a block on the wire: its hash and its tokens.
	entrySize = 12
)

// Source names who used a block. Zero is nobody in particular.
type Source uint32

type node struct {
	hash         uint64
	used         uint64 // the index's clock at its last use
	newer, older int32
	tokens       uint32
	source       Source
	// expected counts the calls that are to compute the block. It is 0 once one is known to have.
	expected uint32
}

// Index imitates an engine's prefix cache: it keeps the most recently used blocks
// that fit. A chain is used from its end to its start, so, as in the engines, it
// is evicted from its end, and what is held of it is always a prefix.
//
// The zero Index is not usable, and an Index is not safe for concurrent use.
type Index struct {
	capacity, tokens int
	clock            uint64 // counts the tokens of every use
	places           table
	// nodes[0] closes the ring: its older is the newest block, and its newer the oldest.
	nodes []node
	free  []int32
}

// NewIndex returns an empty index for a cache of so many tokens, or 0 if that is unknown.
func NewIndex(capacity int) *Index {
	return &Index{capacity: cmp.Or(max(capacity, 0), defaultCapacity), places: table{slots: make([]uint64, 2)}, nodes: make([]node, 1)}
}

// Capacity returns the tokens that Trim leaves.
func (x *Index) Capacity() int { return x.capacity }

// Use makes a chain's blocks the newest. The index may then be over its capacity until Trim.
func (x *Index) Use(blocks []uint64, tokensPerByte float64, source Source) {
	for i, hash := range slices.Backward(blocks) {
		x.use(hash, blockTokens(i, tokensPerByte), source)
	}
}

func blockTokens(i int, tokensPerByte float64) uint32 {
	return wireTokens(math.Round(float64(Span(i+1)-Span(i)) * tokensPerByte))
}

func wireTokens(tokens float64) uint32 { return uint32(min(max(tokens, 1), math.MaxInt32)) }

// Entries returns, for Apply, what a call has left in the cache beyond the first
// blocks of its chain. The last entry matches nothing, and takes up the room of
// those of the call's tokens that are in no block.
func (c *Chain) Entries(first int, tokensPerByte float64, tokens int) []byte {
	rest := float64(tokens) - float64(Span(len(c.Blocks)))*tokensPerByte
	entries := appendEntry(nil, ^c.Sum(), wireTokens(rest))
	for i := len(c.Blocks) - 1; i >= first; i-- {
		entries = appendEntry(entries, c.Blocks[i], blockTokens(i, tokensPerByte))
	}
	return entries
}

func appendEntry(entries []byte, hash uint64, tokens uint32) []byte {
	return binary.LittleEndian.AppendUint32(binary.LittleEndian.AppendUint64(entries, hash), tokens)
}

// Apply uses the blocks that Entries or Since has listed.
func (x *Index) Apply(entries []byte, source Source) {
	for ; len(entries) >= entrySize; entries = entries[entrySize:] {
		x.use(binary.LittleEndian.Uint64(entries), max(binary.LittleEndian.Uint32(entries[8:]), 1), source)
	}
}

// Since lists the blocks that others than except have used since an earlier call
// returned cursor, or all blocks for a cursor of 0. A block is listed once however
// often it was used, so a reader that lags costs nothing.
func (x *Index) Since(cursor uint64, except Source) (entries []byte, next uint64) {
	first := int32(0)
	for at := x.nodes[0].older; at != 0 && x.nodes[at].used > cursor; at = x.nodes[at].older {
		first = at
	}
	for at := first; at != 0; at = x.nodes[at].newer {
		if n := &x.nodes[at]; except == 0 || n.source != except {
			entries = appendEntry(entries, n.hash, n.tokens)
		}
	}
	return entries, x.clock
}

// Expect is Use for a call that has yet to compute the blocks, and may be withdrawn.
func (x *Index) Expect(blocks []uint64, tokensPerByte float64) {
	for i, hash := range slices.Backward(blocks) {
		before, held := x.use(hash, blockTokens(i, tokensPerByte), 0)
		if !held || before.expected > 0 {
			x.nodes[x.nodes[0].older].expected = before.expected + 1
		}
	}
}

// Withdraw undoes Expect. It keeps the blocks that another call has computed or is still to.
func (x *Index) Withdraw(blocks []uint64) {
	for _, hash := range blocks {
		if place := x.places.get(hash); place != 0 && x.nodes[place].expected > 0 {
			if x.nodes[place].expected--; x.nodes[place].expected == 0 {
				x.drop(place)
			}
		}
	}
}

// Trim evicts what does not fit.
func (x *Index) Trim() {
	for x.tokens > x.capacity {
		x.drop(x.nodes[0].newer)
	}
}

// use makes a block the newest, and returns what was held of it.
func (x *Index) use(hash uint64, tokens uint32, source Source) (before node, held bool) {
	place := x.places.get(hash)
	if held = place != 0; held {
		before = x.nodes[place]
		x.unlink(place)
	} else {
		place = x.allocate()
		x.places.add(hash, place)
	}
	x.clock, x.tokens = x.clock+uint64(tokens), x.tokens+int(tokens)
	newest := x.nodes[0].older
	x.nodes[place] = node{hash: hash, used: x.clock, older: newest, tokens: tokens, source: source}
	x.nodes[newest].newer, x.nodes[0].older = place, place
	return before, held
}

func (x *Index) allocate() (place int32) {
	if x.places.used == maxBlocks {
		x.drop(x.nodes[0].newer)
	}
	if last := len(x.free) - 1; last >= 0 {
		place, x.free = x.free[last], x.free[:last]
		return place
	}
	x.nodes = append(x.nodes, node{})
	return int32(len(x.nodes) - 1)
}

func (x *Index) unlink(place int32) {
	n := x.nodes[place]
	x.nodes[n.newer].older, x.nodes[n.older].newer = n.older, n.newer
	x.tokens -= int(n.tokens)
}

func (x *Index) drop(place int32) {
	x.unlink(place)
	x.places.remove(x.nodes[place].hash)
	x.free = append(x.free, place)
}
