// Package cache follows what an engine has in its prefix cache, and tells the routers.
package cache

import (
	"sync"

	"github.com/cespare/xxhash/v2"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/prefix"
	"flotilla/internal/worker/notify"
)

// Cache is safe for concurrent use.
type Cache struct {
	mu       sync.Mutex
	starts   int // of the engine, when index was made
	capacity int
	index    *prefix.Index
	feeds    map[*Feed]struct{}
}

// New returns an empty cache.
func New() *Cache { return &Cache{index: prefix.NewIndex(0), feeds: map[*Feed]struct{}{}} }

// Follow empties the cache if the engine has started anew or changed its capacity.
func (c *Cache) Follow(starts, capacity int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if starts > c.starts || starts == c.starts && capacity != c.capacity {
		c.starts, c.capacity, c.index = starts, capacity, prefix.NewIndex(capacity)
		c.raise(0)
	}
}

func (c *Cache) raise(except prefix.Source) {
	for feed := range c.feeds {
		if feed.router != except {
			feed.changed.Raise()
		}
	}
}

func sourceOf(router string) prefix.Source { return prefix.Source(xxhash.Sum64String(router)) | 1 }

// Feed keeps one router's copy of the index up to date.
type Feed struct {
	cache   *Cache
	router  prefix.Source
	changed notify.Signal
	// The router has been told of index up to cursor.
	index  *prefix.Index
	cursor uint64
}

// Feed raises changed whenever Next may have news, until Close.
func (c *Cache) Feed(router string, changed notify.Signal) *Feed {
	c.mu.Lock()
	defer c.mu.Unlock()
	feed := &Feed{cache: c, router: sourceOf(router), changed: changed}
	c.feeds[feed] = struct{}{}
	return feed
}

// Next returns a snapshot at first, and then what other routers' calls have used
// since, or nil if that is nothing.
func (f *Feed) Next() *protocol.Cache {
	f.cache.mu.Lock()
	defer f.cache.mu.Unlock()
	news := &protocol.Cache{}
	if f.index != f.cache.index {
		f.index = f.cache.index
		news.Capacity = f.index.Capacity()
		news.Entries, f.cursor = f.index.Since(0, 0)
	} else if news.Entries, f.cursor = f.index.Since(f.cursor, f.router); news.Entries == nil {
		return nil
	}
	return news
}

// Close ends the feed.
func (f *Feed) Close() {
	f.cache.mu.Lock()
	defer f.cache.mu.Unlock()
	delete(f.cache.feeds, f)
}
