package prefix

import (
	"bytes"
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"
)

// randomChain walks down a binary tree, so that chains often share a prefix.
func randomChain(random *rand.Rand) (blocks []uint64) {
	for place, depth := uint64(1), 1+random.IntN(10); len(blocks) < depth; {
		place = 2*place + random.Uint64N(2)
		blocks = append(blocks, place)
	}
	return blocks
}

func TestTheIndexAgreesWithAPlainList(t *testing.T) {
	const blocks = 50
	random, index := rand.New(rand.NewPCG(1, 2)), NewIndex(blocks*smallestBlock)
	var list []uint64 // newest first
	for range 5000 {
		chain, want := randomChain(random), 0
		for want < len(chain) && slices.Contains(list, chain[want]) {
			want++
		}
		kept, at := index.lastHeld(chain, random.IntN(len(chain)+1))
		if got := index.matchAt(chain[:kept], at).Blocks; got != want {
			t.Fatalf("it holds %d blocks of %v, want %d", got, chain, want)
		}
		index.Use(chain, 1, 0)
		index.Trim()
		list = slices.Concat(chain, slices.DeleteFunc(list, func(hash uint64) bool { return slices.Contains(chain, hash) }))
		list = list[:min(len(list), blocks)]
	}
}

func TestMatchingManyIndexesAgreesWithMatchingEach(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var indexes []*Index
	for range 100 {
		index := NewIndex(5000)
		for range random.IntN(20) {
			index.Use(randomChain(random), 1, 0)
			index.Trim()
		}
		indexes = append(indexes, index)
		chain := randomChain(random)
		var want []Match
		for _, index := range indexes {
			want = append(want, index.Match(chain))
		}
		if got := MatchAll(nil, indexes, chain); !slices.Equal(got, want) {
			t.Fatalf("%d indexes hold %v of %v, want %v", len(indexes), got, chain, want)
		}
	}
}

func TestACopyFollowsHoweverSeldomItAsks(t *testing.T) {
	random, index, follower := rand.New(rand.NewPCG(1, 2)), NewIndex(5000), NewIndex(5000)
	var entries []byte
	var cursor uint64
	for range 300 {
		for range random.IntN(30) {
			index.Use(randomChain(random), 1, 0)
			index.Trim()
		}
		entries, cursor = index.Since(cursor, 0)
		follower.Apply(entries, 0)
		follower.Trim()
		want, _ := index.Since(0, 0)
		if got, _ := follower.Since(0, 0); !bytes.Equal(got, want) || len(entries) > len(want) {
			t.Fatalf("after %d bytes of news the copy has %d blocks and the index %d", len(entries), follower.places.used, index.places.used)
		}
	}
}

func TestDistinctLongPromptsLeaveTheIndexUnderItsCap(t *testing.T) {
	heap := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	before := heap()
	random, index, chain := rand.New(rand.NewPCG(1, 2)), NewIndex(1<<40), make([]uint64, fineBlocks/2)
	for prompts := 1; prompts <= 100_000; prompts++ {
		for i := range chain {
			chain[i] = random.Uint64()
		}
		if index.Use(chain, 0.25, 0); prompts%25_000 != 0 {
			continue
		}
		if grown := heap() - before; index.places.used > maxBlocks || grown > 2<<20 {
			t.Fatalf("after %d prompts: %d blocks in %d bytes", prompts, index.places.used, grown)
		}
	}
	if held := index.Match(chain).Blocks; held != len(chain) {
		t.Errorf("it holds %d blocks of the last prompt", held)
	}
}
