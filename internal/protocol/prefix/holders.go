package prefix

import (
	"iter"
	"runtime"
	"sort"
)

// MaxHolders bounds the numbers of the indexes in a Holders.
const MaxHolders = 1 << 16

// holding is a node of a listed index: the index's number above the node's place. It is never 0.
type holding uint32

// Holders tells which of many indexes hold a block. The nodes of each block form a ring
// through their indexes, so a change costs the same however many hold it. Beyond the indexes
// it takes 16 to 32 bytes for each distinct block, and at most 64 while it shrinks.
//
// It tells blocks apart by 40 bits, so on rare occasions it names an index that lacks the block.
// It and its indexes are not safe for concurrent use.
type Holders struct {
	// rings has a node of each block. It is in parts, so that none takes long to grow.
	rings   [256]table
	indexes []*Index // by number
}

// NewHolders returns one with no indexes.
func NewHolders() *Holders {
	h := &Holders{}
	for i := range h.rings {
		h.rings[i] = newTable(32)
	}
	return h
}

// Add lists an index under a free number, and follows its changes until Remove.
func (h *Holders) Add(number int, x *Index) {
	for len(h.indexes) <= number {
		h.indexes = append(h.indexes, nil)
	}
	h.indexes[number], x.holders, x.number = x, h, holding(number)<<placeBits
	h.forEachNode(x, h.link)
}

// Remove frees a number that Add was given.
func (h *Holders) Remove(number int) {
	x := h.indexes[number]
	h.forEachNode(x, h.unlink)
	h.indexes[number], x.holders = nil, nil
}

func (h *Holders) forEachNode(x *Index, change func(*Index, place)) {
	const batch = 64
	for ahead := x.nodes[0].older; ahead != 0; {
		at, sum := ahead, uint64(0)
		for n := 0; n < batch && ahead != 0; n, ahead = n+1, x.nodes[ahead].older {
			sum += h.part(x.nodes[ahead].hash).peek(x.nodes[ahead].hash)
		}
		for runtime.KeepAlive(sum); at != ahead; at = x.nodes[at].older {
			change(x, at)
		}
	}
}

// Longest returns the most of a chain's first blocks that any index holds.
func (h *Holders) Longest(blocks []uint64) int {
	return sort.Search(len(blocks), func(i int) bool { return h.part(blocks[i]).get(blocks[i]) == 0 })
}

// Of yields the numbers of a block's holders. It starts with any that are new, and goes on
// where the last call stopped, so callers that each take a few see them all in turn.
func (h *Holders) Of(hash uint64) iter.Seq[int] {
	return func(yield func(int) bool) {
		first := holding(h.part(hash).get(hash))
		for at := first; at != 0; {
			goOn := yield(int(at >> placeBits))
			if at = h.node(at).nextHolder; at == first {
				return
			}
			if !goOn {
				h.part(hash).put(hash, uint32(at))
				return
			}
		}
	}
}

func (h *Holders) part(hash uint64) *table { return &h.rings[uint8(scramble(hash)>>24)] }

func (h *Holders) node(at holding) *node { return &h.indexes[at>>placeBits].nodes[place(at)] }

func (h *Holders) link(x *Index, at place) {
	n, own := &x.nodes[at], x.number|holding(at)
	next := holding(h.part(n.hash).put(n.hash, uint32(own)))
	if next == 0 {
		n.nextHolder, n.lastHolder = own, own
		return
	}
	n.nextHolder, n.lastHolder = next, h.node(next).lastHolder
	h.node(n.lastHolder).nextHolder, h.node(next).lastHolder = own, own
}

func (h *Holders) unlink(x *Index, at place) {
	n, own := &x.nodes[at], x.number|holding(at)
	rings := h.part(n.hash)
	if n.nextHolder == own {
		rings.remove(n.hash)
		return
	}
	h.node(n.lastHolder).nextHolder, h.node(n.nextHolder).lastHolder = n.nextHolder, n.lastHolder
	if holding(rings.get(n.hash)) == own {
		rings.put(n.hash, uint32(n.nextHolder))
	}
}
