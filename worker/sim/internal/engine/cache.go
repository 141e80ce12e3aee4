package engine

// BlockSize is the number of tokens in a block of the KV cache.
const BlockSize = 16

func blocksFor(tokens int) int { return (tokens + BlockSize - 1) / BlockSize }

// block is in use while refs > 0, and otherwise in the cache's idle list.
type block struct {
	hash       uint64 // of all tokens up to the block's end, if named
	named      bool
	harm       uint64 // not 0 if it holds something other than its name says
	refs       int
	prev, next *block
}

// cache is a finite pool of KV blocks. A full block keeps its content after
// its last user has gone, until its space is needed: least recently used first.
type cache struct {
	capacity int
	used     int // blocks with refs > 0
	nIdle    int
	// idle is the sentinel of a ring of named blocks, oldest first. Blocks
	// with nothing to reuse are not kept, so memory follows what is stored.
	idle   block
	byHash map[uint64]*block
}

func newCache(blocks int) *cache {
	c := &cache{capacity: blocks, byHash: map[uint64]*block{}}
	c.idle.prev, c.idle.next = &c.idle, &c.idle
	return c
}

// acquire returns n blocks, of which the first hits hold the longest stored
// prefix of hashes. If they do not fit it changes nothing and returns nil.
func (c *cache) acquire(hashes []uint64, n int) (blocks []*block, hits int) {
	needed := n
	for _, hash := range hashes {
		b := c.byHash[hash]
		if b == nil {
			break
		}
		hits++
		if b.refs > 0 {
			needed--
		}
	}
	if c.used+needed > c.capacity {
		return nil, 0
	}
	blocks = make([]*block, hits, n)
	for i := range blocks {
		b := c.byHash[hashes[i]]
		if b.refs++; b.refs == 1 {
			c.unlink(b)
			c.used++
		}
		blocks[i] = b
	}
	blocks, _ = c.grow(blocks, n)
	return blocks, hits
}

// grow extends blocks to at least n, or reports that they do not fit.
func (c *cache) grow(blocks []*block, n int) ([]*block, bool) {
	if c.used+n-len(blocks) > c.capacity {
		return blocks, false
	}
	for len(blocks) < n {
		if c.used+c.nIdle == c.capacity {
			oldest := c.idle.next
			c.unlink(oldest)
			delete(c.byHash, oldest.hash)
		}
		c.used++
		blocks = append(blocks, &block{refs: 1})
	}
	return blocks, true
}

// name offers a full block for reuse, unless another has the same content.
func (c *cache) name(b *block, hash, harm uint64) {
	if c.byHash[hash] == nil {
		b.hash, b.harm, b.named = hash, harm, true
		c.byHash[hash] = b
	}
}

// release gives blocks back, last first: a prefix is of use without its
// continuation, so it should outlive it.
func (c *cache) release(blocks []*block) {
	for i := len(blocks) - 1; i >= 0; i-- {
		b := blocks[i]
		if b.refs--; b.refs > 0 {
			continue
		}
		c.used--
		if b.named {
			b.prev, b.next = c.idle.prev, &c.idle
			b.prev.next, b.next.prev = b, b
			c.nIdle++
		}
	}
}

func (c *cache) unlink(b *block) {
	b.prev.next, b.next.prev = b.next, b.prev
	b.prev, b.next = nil, nil
	c.nIdle--
}
