package engine

import "testing"

// use takes blocks for a sequence with the given hashes and names them all.
func use(c *cache, hashes ...uint64) ([]*block, int) {
	blocks, hits := c.acquire(hashes, len(hashes))
	for i := hits; i < len(blocks); i++ {
		c.name(blocks[i], hashes[i], 0)
	}
	return blocks, hits
}

func TestCacheEvictsTheLeastRecentlyUsedTailFirst(t *testing.T) {
	c := newCache(4)
	for i, step := range []struct {
		hashes []uint64
		hits   int
	}{
		{[]uint64{1, 2}, 0},
		{[]uint64{3, 4}, 0},
		{[]uint64{1, 2}, 2},
		{[]uint64{5}, 0}, // evicts 4
		{[]uint64{1, 2}, 2},
		{[]uint64{3, 4}, 1}, // evicts 5
		{[]uint64{5}, 0},
	} {
		blocks, hits := use(c, step.hashes...)
		if hits != step.hits {
			t.Errorf("step %d: %d hits, want %d", i, hits, step.hits)
		}
		c.release(blocks)
	}
}

func TestCacheSharesBlocksAndNeverEvictsOneInUse(t *testing.T) {
	c := newCache(3)
	first, _ := use(c, 1, 2)
	second, hits := use(c, 1, 2, 3)
	if hits != 2 || c.used != 3 {
		t.Fatalf("%d hits and %d blocks used, want 2 and 3", hits, c.used)
	}
	c.release(first)
	if blocks, _ := use(c, 9); blocks != nil {
		t.Fatal("a full cache gave out a block")
	}
	c.release(second)
	if blocks, _ := use(c, 7, 8, 9); len(blocks) != 3 || len(c.byHash) != 3 {
		t.Fatalf("an idle cache gave %d blocks and indexes %d", len(blocks), len(c.byHash))
	}
}
