package prefix

// placeBits hold the place of any of maxBlocks nodes.
const placeBits = 16

// table maps a block's hash to its node's place, by linear probing. A pick asks
// every worker's table, and a Go map takes several cache misses to answer where
// this takes one.
type table struct {
	// slots has a power of two of entries, at most half of them used. Each is a key
	// above a place, or 0.
	slots []uint64
	used  int
}

func keyOf(hash uint64) uint64 { return hash * 0x9e3779b97f4a7c15 >> placeBits }

// home is the first slot that a key may be in.
func (t *table) home(key uint64) uint64 { return key & uint64(len(t.slots)-1) }

// find returns the slot that has the key, or the empty one where it belongs.
func (t *table) find(key uint64) uint64 {
	mask, at := uint64(len(t.slots)-1), t.home(key)
	for t.slots[at] != 0 && t.slots[at]>>placeBits != key {
		at = (at + 1) & mask
	}
	return at
}

// get returns 0 for an absent hash.
func (t *table) get(hash uint64) int32 { return int32(uint16(t.slots[t.find(keyOf(hash))])) }

// add takes an absent hash.
func (t *table) add(hash uint64, place int32) {
	if t.used++; 2*t.used > len(t.slots) {
		old := t.slots
		t.slots = make([]uint64, 2*len(old))
		for _, slot := range old {
			if slot != 0 {
				t.slots[t.find(slot>>placeBits)] = slot
			}
		}
	}
	key := keyOf(hash)
	t.slots[t.find(key)] = key<<placeBits | uint64(place)
}

// remove takes a present hash, and moves back the entries that had probed past it.
func (t *table) remove(hash uint64) {
	mask, gap := uint64(len(t.slots)-1), t.find(keyOf(hash))
	for at := (gap + 1) & mask; t.slots[at] != 0; at = (at + 1) & mask {
		if home := t.slots[at] >> placeBits; (at-home)&mask >= (at-gap)&mask {
			t.slots[gap], gap = t.slots[at], at
		}
	}
	t.slots[gap] = 0
	t.used--
}
