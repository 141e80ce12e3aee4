package prefix

import (
	"cmp"
	"encoding/binary"
	"math"
	"runtime"
	"slices"
)

const (
	// maxBlocks bounds an index, to under 2 MiB, and a chain.
	maxBlocks = 1 << 15
	// defaultCapacity, in tokens, stands for a cache of unknown size.
	defaultCapacity = 1 << 18
	// largestCapacity keeps sums of tokens from overflowing.
	largestCapacity = 1 << 48
	// entrySize is that of a block on the wire: its hash and its tokens.
	entrySize = 12
)

// Source names who used a block. Zero is nobody in particular.
type Source uint32

// place is that of a node in its index, or 0 for none.
type place uint16

const placeBits = 16

type node struct {
	hash         uint64
	used         uint64 // the index's clock at its last use
	newer, older place
	tokens       uint32
	source       Source
	// expected counts the calls that are to compute the block. It is 0 once one is known to have.
	expected uint32
	// The ring of the block's holders, while the index is listed.
	nextHolder, lastHolder holding
}

// Index imitates an engine's prefix cache: it keeps the most recently used blocks
// that fit. A chain is used from its end to its start, so, as in the engines, it
// is evicted from its end, and what is held of it is always a prefix.
//
// The zero Index is not usable, and an Index is not safe for concurrent use.
type Index struct {
	horizon
	tokens int
	// edge is the newest block that is kept but not believed, or 0. doubted is the tokens of all such.
	edge    place
	doubted int
	clock   uint64 // counts the tokens of every use
	places  table
	// nodes[0] closes the ring: its older is the newest block, and its newer the oldest.
	nodes []node
	free  []place
	// branches has those of the probes whose calls still run, as far as there is room.
	branches [256]uint32
	// holders is nil unless it lists the index, under number.
	holders *Holders
	number  holding
}

// NewIndex returns an empty index for a cache of so many tokens, or 0 if that is unknown.
func NewIndex(capacity int) *Index {
	return &Index{horizon: newHorizon(cmp.Or(min(max(capacity, 0), largestCapacity), defaultCapacity)), places: newTable(placeBits), nodes: make([]node, 1)}
}

// Restore returns the index that Since has listed whole. It keeps all of it, and believes in no more than the capacity.
func Restore(capacity int, entries []byte) *Index {
	x := NewIndex(capacity)
	x.Apply(entries, 0)
	x.kept = max(x.kept, x.tokens)
	x.Trim()
	return x
}

// Capacity returns the tokens that the cache is said to hold.
func (x *Index) Capacity() int { return x.capacity }

// Use makes a chain's blocks the newest. The index may then be over its capacity until Trim.
func (x *Index) Use(blocks []uint64, tokensPerByte float64, source Source) {
	x.prefetch(blocks)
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
	var sum uint64
	for rest := entries; len(rest) >= entrySize; rest = rest[entrySize:] {
		sum += x.peek(binary.LittleEndian.Uint64(rest))
	}
	runtime.KeepAlive(sum)
	for ; len(entries) >= entrySize; entries = entries[entrySize:] {
		x.use(binary.LittleEndian.Uint64(entries), max(binary.LittleEndian.Uint32(entries[8:]), 1), source)
	}
}

// Since lists the blocks that others than except have used since an earlier call
// returned cursor, or all blocks for a cursor of 0. A block is listed once however
// often it was used, so a reader that lags costs nothing.
func (x *Index) Since(cursor uint64, except Source) (entries []byte, next uint64) {
	first := place(0)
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
	x.prefetch(blocks)
	for i, hash := range slices.Backward(blocks) {
		if n, held := x.touch(hash, blockTokens(i, tokensPerByte), 0); !held || n.expected > 0 {
			n.expected++
		}
	}
}

// Withdraw undoes Expect. It keeps the blocks that another call has computed or is still to.
// Those that were doubted before go too, which may leave doubted blocks without their start.
func (x *Index) Withdraw(blocks []uint64) {
	for _, hash := range blocks {
		if at := x.placeOf(hash); at != 0 && x.nodes[at].expected > 0 {
			if x.nodes[at].expected--; x.nodes[at].expected == 0 {
				x.drop(at)
			}
		}
	}
}

// Trim doubts what does not fit, and evicts what is beyond the horizon.
func (x *Index) Trim() {
	for x.edge != 0 && x.tokens-x.doubted+int(x.nodes[x.edge].tokens) <= x.believed {
		x.edge, x.doubted = x.nodes[x.edge].older, x.doubted-int(x.nodes[x.edge].tokens)
	}
	for x.tokens-x.doubted > x.believed {
		x.edge = x.nodes[x.edge].newer
		x.doubted += int(x.nodes[x.edge].tokens)
	}
	var sum uint64
	for at, over := x.nodes[0].newer, x.tokens-x.kept; over > 0; at = x.nodes[at].newer {
		sum, over = sum+x.peek(x.nodes[at].hash), over-int(x.nodes[at].tokens)
	}
	runtime.KeepAlive(sum)
	for x.tokens > x.kept {
		x.drop(x.nodes[0].newer)
	}
}

func (x *Index) doubts(at place) bool { return x.nodes[at].used <= x.nodes[x.edge].used }

func (x *Index) placeOf(hash uint64) place { return place(x.places.get(hash)) }

// peek is that of each table that a change of the block concerns.
func (x *Index) peek(hash uint64) uint64 {
	if x.holders == nil {
		return x.places.peek(hash)
	}
	return x.places.peek(hash) + x.holders.part(hash).peek(hash)
}

func (x *Index) prefetch(blocks []uint64) {
	var sum uint64
	for _, hash := range blocks {
		sum += x.peek(hash)
	}
	runtime.KeepAlive(sum)
}

// use makes a block the newest, and one that has been computed.
func (x *Index) use(hash uint64, tokens uint32, source Source) {
	n, _ := x.touch(hash, tokens, source)
	n.expected = 0
}

// touch makes a block the newest, and reports whether it was held and believed.
func (x *Index) touch(hash uint64, tokens uint32, source Source) (n *node, held bool) {
	at := x.placeOf(hash)
	if at != 0 {
		held = !x.doubts(at)
		x.unlink(at)
	} else {
		at = x.allocate()
		x.nodes[at] = node{hash: hash}
		if x.places.put(hash, uint32(at)); x.holders != nil {
			x.holders.link(x, at)
		}
	}
	x.clock, x.tokens = x.clock+uint64(tokens), x.tokens+int(tokens)
	n, newest := &x.nodes[at], x.nodes[0].older
	n.used, n.newer, n.older, n.tokens, n.source = x.clock, 0, newest, tokens, source
	x.nodes[newest].newer, x.nodes[0].older = at, at
	return n, held
}

func (x *Index) allocate() (at place) {
	if x.places.used == maxBlocks {
		x.drop(x.nodes[0].newer)
	}
	if last := len(x.free) - 1; last >= 0 {
		at, x.free = x.free[last], x.free[:last]
		return at
	}
	x.nodes = append(x.nodes, node{})
	return place(len(x.nodes) - 1)
}

func (x *Index) unlink(at place) {
	n := &x.nodes[at]
	if x.doubts(at) {
		if x.doubted -= int(n.tokens); at == x.edge {
			x.edge = n.older
		}
	}
	x.nodes[n.newer].older, x.nodes[n.older].newer = n.older, n.newer
	x.tokens -= int(n.tokens)
}

func (x *Index) drop(at place) {
	if x.unlink(at); x.holders != nil {
		x.holders.unlink(x, at)
	}
	x.places.remove(x.nodes[at].hash)
	x.free = append(x.free, at)
}
