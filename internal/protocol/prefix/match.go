package prefix

import (
	"runtime"
	"sort"
)

// Match is what an index holds of a chain.
type Match struct {
	// Blocks is how many of the chain's first blocks are held.
	Blocks int
	// Age is that of the last of them: the tokens used since, as a multiple of the capacity.
	Age float64
}

// Match looks a chain's blocks up.
func (x *Index) Match(blocks []uint64) Match { return x.matchAt(x.lastHeld(blocks, 0)) }

// MatchAll appends the Match of each index to matches.
//
// In a large fleet its time goes to cache misses, which overlap only in a loop that
// does not branch on what it reads. So it takes a batch of indexes through one step
// at a time, and expects each to hold what the last did: nothing, or a common start.
func MatchAll(matches []Match, indexes []*Index, blocks []uint64) []Match {
	// A batch's pages still fit the processor's address cache at its last step.
	const batch = 32
	var held [batch]int
	var places [batch]int32
	for guess := 0; len(indexes) > 0; {
		some := indexes[:min(batch, len(indexes))]
		indexes = indexes[len(some):]
		guess, _ = some[0].lastHeld(blocks, guess)
		for _, hash := range blocks[max(guess-1, 0):min(guess+1, len(blocks))] {
			prefetch(some, hash)
		}
		for i, x := range some {
			held[i], places[i] = x.lastHeld(blocks, guess)
		}
		for i, x := range some {
			matches = append(matches, x.matchAt(held[i], places[i]))
		}
	}
	return matches
}

func prefetch(indexes []*Index, hash uint64) {
	var sum uint64
	for _, x := range indexes {
		sum += x.places.slots[x.places.home(keyOf(hash))]
	}
	runtime.KeepAlive(sum)
}

// lastHeld returns how many of the blocks are held, and the place of the last of
// them or 0. It is quickest if guess is that number.
func (x *Index) lastHeld(blocks []uint64, guess int) (held int, place int32) {
	lacks := func(i int) bool { return x.places.get(blocks[i]) == 0 }
	if held = guess; held < len(blocks) && !lacks(held) {
		held += 1 + sort.Search(len(blocks)-held-1, func(i int) bool { return lacks(guess + 1 + i) })
	}
	for held > 0 {
		if place = x.places.get(blocks[held-1]); place != 0 {
			break
		}
		held = sort.Search(held-1, lacks)
	}
	return held, place
}

func (x *Index) matchAt(held int, place int32) Match {
	if held == 0 {
		return Match{}
	}
	return Match{Blocks: held, Age: float64(x.clock-x.nodes[place].used) / float64(x.capacity)}
}
