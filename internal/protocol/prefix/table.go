package prefix

// table maps a block's hash to a value other than 0, by linear probing. A Go map takes
// several cache misses to answer where this takes one, which can be had ahead of time.
// Hashes that agree in all the bits that a value leaves count as the same.
type table struct {
	// slots has a power of two of entries, at most half of them used. Each is a key
	// above a value, or 0.
	slots     []uint64
	used      int32
	valueBits uint8
}

func newTable(valueBits uint8) table { return table{slots: make([]uint64, 2), valueBits: valueBits} }

func scramble(hash uint64) uint64 { return hash * 0x9e3779b97f4a7c15 }

// keyOf takes a slot or a scrambled hash.
func (t *table) keyOf(word uint64) uint64 { return word >> (t.valueBits & 63) }

func (t *table) valueOf(slot uint64) uint32 { return uint32(slot & (1<<(t.valueBits&63) - 1)) }

// peek reads where the search for a hash begins. Cache misses overlap only in a loop that
// does not branch on what it reads, so one over peek speeds up the real work after it.
func (t *table) peek(hash uint64) uint64 {
	return t.slots[t.keyOf(scramble(hash))&uint64(len(t.slots)-1)]
}

// find returns the slot that has the key, or the empty one where it belongs.
func (t *table) find(key uint64) uint64 {
	mask := uint64(len(t.slots) - 1)
	at := key & mask
	for t.slots[at] != 0 && t.keyOf(t.slots[at]) != key {
		at = (at + 1) & mask
	}
	return at
}

// get returns 0 for an absent hash.
func (t *table) get(hash uint64) uint32 { return t.valueOf(t.slots[t.find(t.keyOf(scramble(hash)))]) }

// put returns the value that it replaces, or 0.
func (t *table) put(hash uint64, value uint32) (before uint32) {
	key := t.keyOf(scramble(hash))
	slot := &t.slots[t.find(key)]
	before, *slot = t.valueOf(*slot), key<<(t.valueBits&63)|uint64(value)
	if before == 0 {
		if t.used++; 2*int(t.used) > len(t.slots) {
			t.resize(2 * len(t.slots))
		}
	}
	return before
}

// remove takes a present hash, and moves back the entries that had probed past it.
func (t *table) remove(hash uint64) {
	const smallest = 64
	mask, gap := uint64(len(t.slots)-1), t.find(t.keyOf(scramble(hash)))
	for at := (gap + 1) & mask; t.slots[at] != 0; at = (at + 1) & mask {
		if home := t.keyOf(t.slots[at]); (at-home)&mask >= (at-gap)&mask {
			t.slots[gap], gap = t.slots[at], at
		}
	}
	t.slots[gap] = 0
	if t.used--; len(t.slots) > max(8*int(t.used), smallest) {
		t.resize(len(t.slots) / 2)
	}
}

func (t *table) resize(slots int) {
	old := t.slots
	t.slots = make([]uint64, slots)
	for _, slot := range old {
		if slot != 0 {
			t.slots[t.find(t.keyOf(slot))] = slot
		}
	}
}
