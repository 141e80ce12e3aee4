package cache

import (
	"strings"
	"testing"

	"flotilla/internal/metrics"
	"flotilla/internal/protocol"
	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/protocol/prefix"
	"flotilla/internal/worker/notify"
)

// begin starts a completion of ten blocks.
func begin(c *Cache, router string) *Turn {
	body := jsonedit.NewObject()
	body.Set("prompt", jsonedit.String(strings.Repeat("x", prefix.Span(10))))
	return c.Begin(router, &protocol.Request{Work: protocol.Work{Sequences: 1, ContextTokens: 320}}, protocol.DialectCompletion, body)
}

func blocksIn(news *protocol.Cache) int {
	if news == nil {
		return -1
	}
	const entrySize = 12
	return len(news.Entries) / entrySize
}

func TestRoutersAreToldWhatTheyDoNotKnow(t *testing.T) {
	c := New()
	own, other := c.Feed("a", notify.NewSignal()), c.Feed("b", notify.NewSignal())
	own.Next()
	other.Next()
	for range 100 {
		begin(c, "a").Prefilled()
	}
	if len(own.changed) != 0 || len(other.changed) != 1 {
		t.Errorf("the sender was woken %d times and the other router %d", len(own.changed), len(other.changed))
	}
	for _, c := range []struct {
		who  string
		feed *Feed
		want int
	}{{"the sender", own, -1}, {"another router", other, 10}, {"the same again", other, -1}, {"the sender on a new link", c.Feed("a", nil), 10}} {
		if got := blocksIn(c.feed.Next()); got != c.want {
			t.Errorf("%s got %d blocks, want %d", c.who, got, c.want)
		}
	}
}

func TestARestartEmptiesTheCache(t *testing.T) {
	c := New()
	c.Follow(1, 5000)
	feed := c.Feed("b", notify.NewSignal())
	turn := begin(c, "a")
	turn.Prefilled()
	c.Follow(1, 5000)
	if got := blocksIn(feed.Next()); got != 10 {
		t.Errorf("before: %d blocks", got)
	}
	c.Follow(2, 6000)
	turn.Finish(&metrics.Usage{Prompt: 320, Completion: 1})
	if news := feed.Next(); blocksIn(news) != 0 || news.Capacity != 6000 {
		t.Errorf("after: %+v", news)
	}
}
