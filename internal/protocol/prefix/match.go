package prefix

import (
	"runtime"
	"sort"
)

// Match is what an index holds of a chain.
type Match struct {
	// Blocks is how many of the chain's first blocks are held.
	Blocks int
	// Age is that of the last of them: the tokens used since, as a multiple of those that the cache is believed to hold.
	Age float64
	// Doubted is how many more are kept, which only a larger cache would hold.
	Doubted int
}

// Match looks a chain's blocks up.
func (x *Index) Match(blocks []uint64) Match {
	held, at := x.lastHeld(blocks, 0)
	return x.matchAt(blocks[:held], at)
}

// MatchAll appends the Match of each index to matches.
//
// Its time goes to cache misses, which overlap only in a loop that
// does not branch on what it reads. So it takes a batch of indexes through one step
// at a time, and expects each to hold what its last does: nothing, or a common start.
func MatchAll(matches []Match, indexes []*Index, blocks []uint64) []Match {
	// A batch's pages still fit the processor's address cache at its last step.
	const batch = 32
	var held [batch]int
	var places [batch]place
	for guess := 0; len(indexes) > 0; {
		some := indexes[:min(batch, len(indexes))]
		indexes = indexes[len(some):]
		guess, _ = some[len(some)-1].lastHeld(blocks, guess)
		for _, hash := range blocks[max(guess-1, 0):min(guess+1, len(blocks))] {
			prefetch(some, hash)
		}
		// The first is most likely to hold more, and to be chosen.
		some[0].prefetch(blocks[:min(len(blocks), 4*batch)])
		for i, x := range some {
			held[i], places[i] = x.lastHeld(blocks, guess)
		}
		for i, x := range some {
			matches = append(matches, x.matchAt(blocks[:held[i]], places[i]))
		}
	}
	return matches
}

func prefetch(indexes []*Index, hash uint64) {
	var sum uint64
	for _, x := range indexes {
		sum += x.places.peek(hash)
	}
	runtime.KeepAlive(sum)
}

// lastHeld returns how many of the blocks are held, and the place of the last of
// them or 0. It is quickest if guess is that number.
func (x *Index) lastHeld(blocks []uint64, guess int) (held int, at place) {
	lacks := func(i int) bool { return x.placeOf(blocks[i]) == 0 }
	if held = guess; held < len(blocks) && !lacks(held) {
		held += 1 + sort.Search(len(blocks)-held-1, func(i int) bool { return lacks(guess + 1 + i) })
	}
	for held > 0 {
		if at = x.placeOf(blocks[held-1]); at != 0 {
			break
		}
		held = sort.Search(held-1, lacks)
	}
	return held, at
}

// matchAt takes the blocks that are kept, and the place of the last.
func (x *Index) matchAt(kept []uint64, at place) Match {
	held := len(kept)
	if held > 0 && x.doubts(at) {
		if held = sort.Search(held-1, func(i int) bool { return x.doubts(x.placeOf(kept[i])) }); held > 0 {
			at = x.placeOf(kept[held-1])
		}
	}
	if held == 0 {
		return Match{Doubted: len(kept)}
	}
	return Match{Blocks: held, Age: float64(x.clock-x.nodes[at].used) / float64(x.believed), Doubted: len(kept) - held}
}
