package prefix

import (
	"math/rand/v2"
	"slices"
	"testing"
)

func TestHoldersAgreeWithAskingEachIndex(t *testing.T) {
	random, holders := rand.New(rand.NewPCG(1, 2)), NewHolders()
	indexes := make([]*Index, 12) // nil while the number is free
	for range 20_000 {
		number, chain := random.IntN(len(indexes)), randomChain(random)
		switch x, roll := indexes[number], random.IntN(100); {
		case x == nil:
			indexes[number] = NewIndex(5000)
			indexes[number].Use(chain, 1, 0)
			holders.Add(number, indexes[number])
		case roll == 0:
			holders.Remove(number)
			x.Use(chain, 1, 0) // as a call that ends later does
			indexes[number] = nil
		case roll < 30:
			x.Expect(chain, 1)
			x.Withdraw(chain)
		default:
			x.Use(chain, 1, 0)
			x.Trim()
		}
		chain = randomChain(random)
		length, longest, gaps := 1+random.IntN(len(chain)), 0, false
		var want []int
		for number, x := range indexes {
			if x == nil {
				continue
			}
			for i, hash := range chain {
				if at := x.placeOf(hash); at != 0 {
					longest = max(longest, i+1)
					if i > 0 && x.placeOf(chain[i-1]) == 0 {
						if gaps = true; !x.doubts(at) {
							t.Fatalf("block %d of %v is believed without its start", i, chain)
						}
					}
				}
			}
			if x.placeOf(chain[length-1]) != 0 {
				want = append(want, number)
			}
		}
		// Callers that take one each see them all.
		var got []int
		for range want {
			for number := range holders.Of(chain[length-1]) {
				got = append(got, number)
				break
			}
		}
		slices.Sort(got)
		if all := slices.Sorted(holders.Of(chain[length-1])); !slices.Equal(got, want) || !slices.Equal(all, want) || !gaps && holders.Longest(chain) != longest {
			t.Fatalf("holders %v, or in turns %v, want %v; longest %d, want %d", all, got, want, holders.Longest(chain), longest)
		}
	}
}

func TestHoldersGiveBackTheRoomOfARemovedIndex(t *testing.T) {
	random, holders := rand.New(rand.NewPCG(1, 2)), NewHolders()
	bytes := func() (sum int) {
		for i := range holders.rings {
			sum += 8 * len(holders.rings[i].slots)
		}
		return sum
	}
	const indexes = 8
	for number := range indexes {
		x := NewIndex(1 << 40)
		holders.Add(number, x)
		for range 2 * maxBlocks {
			x.Use([]uint64{random.Uint64()}, 1, 0)
		}
	}
	if got := bytes(); got > 32*indexes*maxBlocks {
		t.Errorf("%d bytes for each block", got/indexes/maxBlocks)
	}
	for number := range indexes {
		holders.Remove(number)
	}
	if got := bytes(); got > 128<<10 {
		t.Errorf("%d bytes for no block", got)
	}
}
