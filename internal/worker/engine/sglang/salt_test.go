package sglang

import (
	"strings"
	"testing"

	"flotilla/internal/protocol"
	"flotilla/internal/worker/engine"
)

func TestARouteThatIgnoresTheSaltIsRefusedOnlyWhereKeysWouldMeet(t *testing.T) {
	for _, c := range []struct {
		path                         string
		otherSalts, noCache, refused bool
	}{
		{path: "/v1/embeddings", otherSalts: true, refused: true},
		{path: "/v1/score", otherSalts: true, refused: true},
		{path: "/v1/embeddings"},
		{path: "/v1/embeddings", otherSalts: true, noCache: true},
		{path: "/v1/chat/completions", otherSalts: true},
		{path: "/tokenize", otherSalts: true},
	} {
		route, _, _ := protocol.FindRoute(c.path)
		err := serverSettings{LacksPrefixCache: c.noCache}.checkSalt(engine.Request{Route: route, CacheSalt: "a", OtherSalts: c.otherSalts})
		if (err != nil) != c.refused || err != nil && !strings.Contains(err.Error(), "--disable-radix-cache") {
			t.Errorf("%+v: %v", c, err)
		}
	}
}
