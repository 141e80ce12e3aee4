package nixl

import (
	"encoding/json"
	"io"
	"net/http"

	"flotilla/worker/sim/internal/engine"
)

// The calls of the side channel. Each takes a message, and answers with an engine.Content.
const (
	readPath    = "/read"
	renewPath   = "/renew"
	releasePath = "/release"
)

const maxMessageSize = 1 << 16

type message struct {
	Source
	Model string
	Bytes float64 // of a read
}

func (c *Connector) serve(w http.ResponseWriter, r *http.Request) {
	var m message
	// Once the body is read to its end, net/http notices a reader that leaves.
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxMessageSize))
	if err != nil || json.Unmarshal(body, &m) != nil || m.EngineID != c.config.EngineID || m.Model != c.config.Model {
		http.Error(w, "the handshake failed", http.StatusConflict)
		return
	}
	var content engine.Content
	switch r.URL.Path {
	case readPath:
		if content, err = c.send(r, m); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
	case renewPath:
		c.rank.Renew(m.RequestID)
	case releasePath:
		c.rank.Release(m.RequestID)
	}
	_ = json.NewEncoder(w).Encode(content) // a reader that has gone needs no answer
}

// send reads blocks as RDMA does, whoever owns them by now: it gives rubbish unless the lease lasts to the end.
func (c *Connector) send(r *http.Request, m message) (engine.Content, error) {
	first := c.rank.Claim(m.RequestID)
	c.sending.Add(1)
	defer c.sending.Add(-1)
	if err := c.config.Faults.AwaitRead(r.Context()); err != nil {
		return engine.Content{}, err
	}
	if err := c.out.carry(r.Context(), m.Bytes); err != nil || !first {
		return engine.Content{}, err
	}
	return c.rank.Release(m.RequestID), nil
}
